name: math_500
file: builtin/math_500.py
definition: math_500
kind: math
columns: [problem, solution]
tags: [subject, level]
reference_samples: 4
profile:
  problems: 500
  mean_prompt_tokens: 140
  max_prompt_tokens: 950
  median_answer_tokens: 3000
  between_variance: 0.55
  within_variance: 0.08
  score_variance: 0.07
