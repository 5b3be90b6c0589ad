name: h100-pcie
gpus: null
memory_gib: 79.19
card:
  title: H100 PCIe
  pattern: 'H100.*PCIe'
  bandwidth_gb_s: 2000
  tflops: 756
  capability: 9.0
  link: pcie
