name: t4
gpus: null
memory_gib: 14.56
card:
  title: T4
  pattern: '\bT4\b'
  bandwidth_gb_s: 320
  tflops: 65
  capability: 7.5
  link: pcie
