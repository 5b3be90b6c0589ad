"""Evaluate reasoning models on vLLM."""
