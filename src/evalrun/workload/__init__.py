"""From task files and data files to problems and prompt token ids."""
