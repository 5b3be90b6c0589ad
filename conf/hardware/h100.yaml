name: h100
gpus: null
memory_gib: 79.19
card:
  title: H100 SXM
  pattern: 'H100.*(HBM3|SXM)'
  bandwidth_gb_s: 3350
  tflops: 989
  capability: 9.0
  link: fabric
