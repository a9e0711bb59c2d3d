# The smallest flow model that still has every module. No width is a multiple of three ranks.
extends: flow-tiny
model:
  width: 20
  layers: 2
  heads: 2
  position_kernel: 5
  position_groups: 2
  text_width: 10
  text_layers: 1
  aligner_width: 7
  aligner_layers: 1
  rhythm_width: 8
  drop_text: 0.3
  steps: 2
data:
  batch_seconds: 6
  group_seconds: 3
  neighbours: 2
  workers: 0
audio:
  n_mels: 13
optimizer:
  learning_rate: 2e-3
  warmup_updates: 2
  weight_decay: 0.1
  # Adam scales rounding noise up to whole steps wherever a gradient is nearly zero.
  epsilon: 1e-6
  clip_norm: 1
checkpoint:
  keep: 100
monitor:
  enabled: false
train:
  updates: 10
  precision: fp32
  held_out_every: 5
