name: rtx3090
gpus: null
memory_gib: 23.56
card:
  title: RTX 3090
  pattern: 'RTX 3090'
  bandwidth_gb_s: 936
  tflops: 71
  capability: 8.6
  link: pcie
