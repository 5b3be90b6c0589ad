"""Grades maths, multiple choice and users' own tasks through lighteval's metrics."""
