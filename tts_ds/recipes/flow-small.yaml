# For one GPU of 16 GB or more, and some 200 hours of speech. `doctor` estimates 5 hours on an L4.
extends: flow-base
model:
  width: 512
  layers: 12
  heads: 8
  text_width: 512
  aligner_width: 192
  prior_updates: 2000
data:
  batch_seconds: 400
  group_seconds: 100
optimizer:
  learning_rate: 3.4e-4
  warmup_updates: 4000
train:
  updates: 200000
  ema_decay: 0.999
  held_out_every: 2000
checkpoint:
  every: 2000
