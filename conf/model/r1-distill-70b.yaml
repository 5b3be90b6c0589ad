name: r1-distill-70b
id: deepseek-ai/DeepSeek-R1-Distill-Llama-70B
shape:
  model_type: llama
  torch_dtype: bfloat16
  num_hidden_layers: 80
  hidden_size: 8192
  intermediate_size: 28672
  num_attention_heads: 64
  num_key_value_heads: 8
  vocab_size: 128256
  tie_word_embeddings: false
  max_position_embeddings: 131072
