plan:
  vllm_version: null
  compile_cache: cold
