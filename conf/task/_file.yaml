# A task file that is no preset: task=FILE.py or task=FILE.py:NAME.
name: null
file: null
