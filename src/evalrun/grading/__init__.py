"""From answers to verdicts, in worker processes."""
