name: cpu
gpus: null
memory_gib: null
