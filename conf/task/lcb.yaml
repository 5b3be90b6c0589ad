name: lcb
file: builtin/lcb.py
definition: lcb:codegeneration
kind: code
columns: [question_content, starter_code, public_test_cases, private_test_cases, metadata]
tags: [difficulty, platform]
reference_samples: 16
profile:
  problems: 268
  mean_prompt_tokens: 650
  max_prompt_tokens: 1820
  median_answer_tokens: 10500
  between_variance: 0.6
  within_variance: 0.15
  score_variance: 0.1
