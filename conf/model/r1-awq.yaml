name: r1-awq
id: cognitivecomputations/DeepSeek-R1-AWQ
shape:
  model_type: deepseek_v3
  torch_dtype: float16
  num_hidden_layers: 61
  hidden_size: 7168
  intermediate_size: 18432
  num_attention_heads: 128
  num_key_value_heads: 128
  vocab_size: 129280
  tie_word_embeddings: false
  max_position_embeddings: 163840
  n_routed_experts: 256
  n_shared_experts: 1
  num_experts_per_tok: 8
  moe_intermediate_size: 2048
  first_k_dense_replace: 3
  q_lora_rank: 1536
  kv_lora_rank: 512
  qk_nope_head_dim: 128
  qk_rope_head_dim: 64
  v_head_dim: 128
  quantization_config:
    bits: 4
    # The size of group that accounts for the 85.5 and 43.1 GiB a GPU that vLLM logs on 4 and 8 GPUs.
    group_size: 64
    modules_to_not_convert:
    - self_attn.kv_a_proj_with_mqa
    quant_method: awq
    version: gemm
    zero_point: true
