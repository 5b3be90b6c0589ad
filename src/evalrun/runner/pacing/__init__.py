"""The time left, and keeping to a budget."""
