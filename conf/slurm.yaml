slurm:
  shards: auto
  throttle: null
  partition: null
  account: null
  qos: null
  time: auto
  gpus: auto
  cpus: auto
  memory: auto
  setup: []
  directives: []
  merge_partition: null
  merge_directives: []
  idle_restarts: 3
