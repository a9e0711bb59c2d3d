# The size and schedule of VITS.
model:
  family: vits
data:
  batch_seconds: 1680 # 256 clips of LJSpeech
audio:
  sample_rate: 22050
  n_mels: 80
  hop_length: 256
  n_fft: 1024
  convention: bigvgan
optimizer:
  learning_rate: 2.0e-4
  beta1: 0.8
  beta2: 0.99
  epsilon: 1.0e-9
  clip_norm: 0
  schedule: wsd
  final_share: 0.13 # where the paper's exponential decay ends
train:
  updates: 800000
  ema_decay: 0.999
  held_out_every: 5000
checkpoint:
  every: 5000
