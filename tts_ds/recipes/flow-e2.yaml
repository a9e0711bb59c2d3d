# E2 TTS Base (Eskimez et al., 2024), as the authors of F5-TTS reproduced it.
# For 8 GPUs of 80 GB and 100,000 hours. `doctor` estimates 870 H100-hours.
extends: flow-f5
model:
  backbone: unett
  layers: 24
  feed_forward_factor: 4
  rotary_heads: 1
  text_width: 100
  text_layers: 0
