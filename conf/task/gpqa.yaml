name: gpqa
file: builtin/gpqa.py
definition: gpqa:diamond
kind: choice
columns: [Question, Correct Answer, Incorrect Answer 1, Incorrect Answer 2, Incorrect Answer 3]
tags: [High-level domain]
reference_samples: 8
profile:
  problems: 198
  mean_prompt_tokens: 280
  max_prompt_tokens: 2900
  median_answer_tokens: 6000
  between_variance: 0.7
  within_variance: 0.13
  score_variance: 0.13
