# Learns to speak a small corpus in minutes on two CPU cores, at the sample rate of its shards.
model:
  family: flow
  width: 128
  layers: 4
  heads: 2
  activation: silu
  position_kernel: 9
  text_width: 64
  text_layers: 2
  aligner_width: 64
  durations: drawn
  rhythm_width: 48
  rhythm_layers: 1
  aid_updates: 10000 # only with alignment: filler
  mel_mean: -3
  drop_prompt: 0.6
  drop_text: 0.1
  steps: 16
data:
  batch_seconds: 32
  group_seconds: 8
  neighbours: 1
audio:
  n_mels: 48
optimizer:
  learning_rate: 3.0e-3
  beta2: 0.98
  warmup_updates: 50
train:
  updates: 2000
  ema_decay: 0.995
  held_out_every: 500
checkpoint:
  every: 1000
