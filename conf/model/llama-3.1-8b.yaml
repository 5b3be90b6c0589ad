name: llama-3.1-8b
id: meta-llama/Llama-3.1-8B-Instruct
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
# It answers without a long chain of thought.
length_scale: 0.1
