"""A run as a Slurm array: a task for each shard, and a job that merges them."""
