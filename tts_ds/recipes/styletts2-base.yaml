# The size and schedule of StyleTTS 2 for LJSpeech: 300 epochs over its 24 hours.
model:
  family: styletts2
data:
  batch_seconds: 105 # 16 clips
  group_seconds: 35
audio:
  sample_rate: 24000
  n_mels: 80
  hop_length: 300
  n_fft: 2048
optimizer:
  learning_rate: 1.0e-4
  beta1: 0
  beta2: 0.99
  epsilon: 1.0e-9
  weight_decay: 1.0e-4
  clip_norm: 0
  schedule: wsd
train:
  updates: 250000
  micro_batch_seconds: 30
  ema_decay: 0.999
  held_out_every: 5000
checkpoint:
  every: 5000
