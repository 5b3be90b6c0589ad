name: l4
gpus: null
memory_gib: 22.04
card:
  title: L4
  pattern: '\bL4\b'
  bandwidth_gb_s: 300
  tflops: 121
  capability: 8.9
  link: pcie
