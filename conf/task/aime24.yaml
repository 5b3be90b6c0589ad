name: aime24
file: builtin/aime24.py
definition: aime24
kind: math
columns: [problem, answer]
tags: []
reference_samples: 64
