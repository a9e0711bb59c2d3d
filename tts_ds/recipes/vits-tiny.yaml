# Learns to speak a small corpus in minutes on two CPU cores, at the sample rate of its shards.
model:
  family: vits
  width: 64
  latent_width: 16
  speaker_width: 16
  text_inner_width: 128
  text_layers: 2
  posterior_layers: 2
  flows: 2
  flow_layers: 2
  duration_width: 32
  duration_flows: 1
  duration_layers: 2
  prior_updates: 100
  decoder: istft
  decoder_width: 256
  upsample_rates: [1]
  residual_kernels: [3]
  residual_dilations: [1]
  segment_seconds: 0.8
  judged_seconds: 0.08
  periods: [2, 3]
  period_widths: [8, 16, 32]
  scale_widths: [4, 8, 16]
  kl_weight: 0.5
  temperature: 0.5
  duration_temperature: 0.5
data:
  batch_seconds: 32
  group_seconds: 8
  neighbours: 1
audio:
  n_mels: 48
text:
  phonemes: auto
optimizer:
  learning_rate: 2.0e-3
  beta1: 0.8
  beta2: 0.99
  warmup_updates: 50
train:
  updates: 2000
  ema_decay: 0.99
  held_out_every: 500
checkpoint:
  every: 1000
