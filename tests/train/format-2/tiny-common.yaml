# What the tests' smallest models have in common. Each tiny-FAMILY.yaml beside it has every module of its family.
data:
  batch_seconds: 3
  group_seconds: 1.5
  neighbours: 2
  workers: 0
audio:
  n_mels: 13
optimizer:
  learning_rate: 1e-3
  warmup_updates: 2
  weight_decay: 0.1
  # Adam scales rounding noise up to whole steps wherever a gradient is nearly zero.
  epsilon: 1e-4
checkpoint:
  every: 1
  keep: 100
monitor:
  enabled: false
train:
  updates: 4
  precision: fp32
  held_out_every: 4
