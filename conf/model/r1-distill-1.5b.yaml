name: r1-distill-1.5b
id: deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B
shape:
  model_type: qwen2
  torch_dtype: bfloat16
  num_hidden_layers: 28
  hidden_size: 1536
  intermediate_size: 8960
  num_attention_heads: 12
  num_key_value_heads: 2
  vocab_size: 151936
  tie_word_embeddings: false
  max_position_embeddings: 131072
