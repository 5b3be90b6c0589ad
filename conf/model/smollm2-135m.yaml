name: smollm2-135m
id: HuggingFaceTB/SmolLM2-135M-Instruct
shape:
  model_type: llama
  torch_dtype: bfloat16
  num_hidden_layers: 30
  hidden_size: 576
  intermediate_size: 1536
  num_attention_heads: 9
  num_key_value_heads: 3
  vocab_size: 49152
  tie_word_embeddings: true
  max_position_embeddings: 8192
# It answers without a long chain of thought.
length_scale: 0.1
