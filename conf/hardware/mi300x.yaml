name: mi300x
gpus: null
memory_gib: 191.69
card:
  title: MI300X
  pattern: 'MI300X|gfx version 90402'
  vendor: amd
  bandwidth_gb_s: 5300
  tflops: 1307
  capability: 9.4
  link: fabric
