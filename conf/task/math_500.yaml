name: math_500
file: builtin/math_500.py
definition: math_500
kind: math
columns: [problem, solution]
tags: [subject, level]
reference_samples: 4
