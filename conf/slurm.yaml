slurm:
  partition: null
