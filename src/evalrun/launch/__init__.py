"""One worker per replica on this node, or a Slurm array."""
