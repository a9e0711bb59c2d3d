# Learns to clone voices that it never heard, from a few hours of a hundred speakers or more, on two CPU cores.
extends: flow-mini
model:
  voice_width: 128
  drop_prompt: 0.2
  min_hidden_share: 0.5
  reference_prompts: 0.5
  guidance: 1.0
train:
  updates: 2000
