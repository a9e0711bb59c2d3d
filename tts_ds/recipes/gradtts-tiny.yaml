# Learns to speak a small corpus in minutes on two CPU cores, at the sample rate of its shards.
model:
  family: gradtts
  text_width: 96
  text_inner_width: 192
  text_layers: 2
  prenet_layers: 2
  duration_width: 64
  speaker_width: 16
  prior_updates: 100
  unet_widths: [16, 32, 48]
  attention_heads: 1
  attention_head_width: 8
  activation: silu
  segment_seconds: 0.64
  mel_mean: -3
  temperature: 0.3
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
  beta2: 0.98
  warmup_updates: 50
train:
  updates: 1500
  ema_decay: 0.995
  held_out_every: 500
checkpoint:
  every: 1000
