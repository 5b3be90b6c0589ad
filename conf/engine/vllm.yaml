name: vllm
stall_seconds: 600
