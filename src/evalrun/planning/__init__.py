"""Memory, step cost, sample counts and checks: a Plan. No I/O."""
