name: rtx4090
gpus: null
memory_gib: 23.52
card:
  title: RTX 4090
  pattern: 'RTX 4090(?! Laptop)'
  bandwidth_gb_s: 1008
  tflops: 165
  capability: 8.9
  link: pcie
