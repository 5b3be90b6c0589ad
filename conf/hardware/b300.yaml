name: b300
gpus: null
memory_gib: 267.69
card:
  title: B300
  pattern: 'B300'
  bandwidth_gb_s: 7700
  tflops: 2250
  capability: 10.3
  link: fabric
