model:
  family: tests.toy_family:Toy
data:
  batch_seconds: 5
  workers: 0
audio:
  n_mels: 13
optimizer:
  learning_rate: 1e-2
  warmup_updates: 0
  weight_decay: 0.1
  epsilon: 1e-6
checkpoint:
  keep: 100
monitor:
  enabled: false
train:
  updates: 6
  precision: fp32
  held_out_every: 3
