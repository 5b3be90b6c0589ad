name: b200
gpus: null
memory_gib: 178.35
card:
  title: B200
  pattern: 'B200'
  bandwidth_gb_s: 7700
  tflops: 2250
  capability: 10.0
  link: fabric
