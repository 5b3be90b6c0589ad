"""From argv to a command. The only place that prints errors and exits."""
