extends: tiny-common.yaml
model:
  family: gradtts
  text_width: 8
  text_inner_width: 10
  text_layers: 1
  prenet_layers: 1
  duration_width: 7
  speaker_width: 5
  prior_updates: 3
  unet_widths: [4, 10]
  attention_heads: 2
  attention_head_width: 2
  segment_seconds: 0.8 # longer than about half of the clips
  steps: 2
