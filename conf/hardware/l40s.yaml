name: l40s
gpus: null
memory_gib: 44.39
card:
  title: L40S
  pattern: 'L40S'
  bandwidth_gb_s: 864
  tflops: 362
  capability: 8.9
  link: pcie
