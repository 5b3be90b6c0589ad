name: r1-distill-8b
id: deepseek-ai/DeepSeek-R1-Distill-Llama-8B
shape:
  model_type: llama
  torch_dtype: bfloat16
  num_hidden_layers: 32
  hidden_size: 4096
  intermediate_size: 14336
  num_attention_heads: 32
  num_key_value_heads: 8
  vocab_size: 128256
  tie_word_embeddings: false
  max_position_embeddings: 131072
