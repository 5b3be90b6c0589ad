name: a100-40gb
gpus: null
memory_gib: 39.49
card:
  title: A100 40GB
  pattern: 'A100.*40GB'
  bandwidth_gb_s: 1555
  tflops: 312
  capability: 8.0
  link: fabric
