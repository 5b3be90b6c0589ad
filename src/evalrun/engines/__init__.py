"""The Engine protocol and the engines behind it."""
