name: a10
gpus: null
memory_gib: 22.06
card:
  title: A10
  pattern: '\bA10G?\b'
  bandwidth_gb_s: 600
  tflops: 125
  capability: 8.6
  link: pcie
