# Learns to turn flow-mini's mels into one voice, from an hour of its audio, in under half an hour on two CPU cores.
model:
  family: vocoder
  generator: source_filter
  width: 192
  inner_width: 384
  layers: 6
  blur: 0.5
  segment_seconds: 1.0
data:
  untranscribed: true
  batch_seconds: 40
  group_seconds: 10
  neighbours: 1
audio:
  n_mels: 48
optimizer:
  name: muon
  learning_rate: 4.0e-3
  beta2: 0.98
  weight_decay: 0.05
  warmup_updates: 50
train:
  updates: 6000
  ema_decay: 0.995
  held_out_every: 1000
checkpoint:
  every: 1000
