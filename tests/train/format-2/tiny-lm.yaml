extends: tiny-common.yaml
model:
  family: lm
  architecture:
    model_type: qwen3
    hidden_size: 10
    intermediate_size: 13
    num_hidden_layers: 2
    num_attention_heads: 2
    num_key_value_heads: 1
    head_dim: 8
  depth_width: 6
  depth_layers: 1
  depth_heads: 2
  drop_text: 0.3
  drop_frames: 0.2
  max_seconds_per_token: 0.01
