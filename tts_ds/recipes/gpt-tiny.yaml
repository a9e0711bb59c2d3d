# Learns to speak a small corpus in minutes on two CPU cores, at the sample rate of its shards.
model:
  family: gpt
  vae_share: 0.4
  vae_learning_rate_factor: 1
  vae_width: 96
  vae_blocks: 1
  codes: 1024
  code_width: 32
  mel_mean: -3
  mel_scale: 1
  loudness_scale: 0.3
  width: 128
  layers: 3
  heads: 4
  max_seconds: 15
  reference_seconds: 0.6
  reference_layers: 1
  drop_reference: 0.5
  temperature: 0.6
  repetition_penalty: 1.1
data:
  batch_seconds: 40
  group_seconds: 10
  neighbours: 1
audio:
  n_mels: 48
optimizer:
  learning_rate: 2.0e-3
  beta2: 0.98
  warmup_updates: 50
train:
  updates: 4500
  ema_decay: 0.995
  held_out_every: 500
checkpoint:
  every: 1000
