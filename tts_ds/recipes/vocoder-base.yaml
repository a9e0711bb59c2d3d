# The size, schedule and mels of Vocos, for one GPU. Add model.pretrained=vocos to start from its weights.
# For 44.1 kHz, add audio.sample_rate=44100 audio.n_mels=128 audio.hop_length=512 audio.n_fft=2048.
model:
  family: vocoder
data:
  untranscribed: true
  batch_seconds: 100 # about 16 clips, of which each gives one segment
  group_seconds: 25
  neighbours: 1
audio:
  sample_rate: 24000
  n_mels: 100
  hop_length: 256
  n_fft: 1024
optimizer:
  learning_rate: 5.0e-4
  beta1: 0.8
  beta2: 0.9
  clip_norm: 0
  schedule: cosine
train:
  updates: 1000000
  ema_decay: 0.999
  held_out_every: 5000
eval:
  every: 20000
  best_by: mcd
checkpoint:
  every: 5000
