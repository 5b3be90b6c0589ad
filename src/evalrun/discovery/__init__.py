"""What the planner needs to know of the world: a model's files and this machine's devices."""
