"""Runs untrusted Python as an ordinary user, with no container and no namespace."""
