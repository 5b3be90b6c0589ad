name: auto
gpus: null
memory_gib: null
