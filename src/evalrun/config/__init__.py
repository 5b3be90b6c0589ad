"""From Hydra's configs and overrides to frozen, validated settings."""
