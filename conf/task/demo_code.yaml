name: demo_code
file: builtin/lcb.py
definition: lcb:codegeneration
kind: code
columns: [question_content, starter_code, public_test_cases, private_test_cases, metadata]
tags: [difficulty, platform]
reference_samples: 2
rows: builtin/demo/code.jsonl
