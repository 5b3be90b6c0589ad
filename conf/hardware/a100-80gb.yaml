name: a100-80gb
gpus: null
memory_gib: 79.25
card:
  title: A100 80GB
  pattern: 'A100.*80GB'
  bandwidth_gb_s: 2039
  tflops: 312
  capability: 8.0
  link: fabric
