name: h200
gpus: null
memory_gib: 139.8
card:
  title: H200
  pattern: '\bH200\b'
  bandwidth_gb_s: 4800
  tflops: 989
  capability: 9.0
  link: fabric
