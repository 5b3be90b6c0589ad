name: r1-distill-32b
id: deepseek-ai/DeepSeek-R1-Distill-Qwen-32B
shape:
  model_type: qwen2
  torch_dtype: bfloat16
  num_hidden_layers: 64
  hidden_size: 5120
  intermediate_size: 27648
  num_attention_heads: 40
  num_key_value_heads: 8
  vocab_size: 152064
  tie_word_embeddings: false
  max_position_embeddings: 131072
