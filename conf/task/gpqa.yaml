name: gpqa
file: builtin/gpqa.py
definition: gpqa:diamond
kind: choice
columns: [Question, Correct Answer, Incorrect Answer 1, Incorrect Answer 2, Incorrect Answer 3]
tags: [High-level domain]
reference_samples: 8
