# The size of Tortoise's VAE and GPT, and the GPT's schedule.
model:
  family: gpt
data:
  batch_seconds: 8192 # about 1,024 clips
audio: # the mels of BigVGAN's 22 kHz, 80-band model
  sample_rate: 22050
  n_mels: 80
  hop_length: 256
  n_fft: 1024
  f_max: 8000
  convention: bigvgan
optimizer:
  learning_rate: 1.0e-4
  beta2: 0.96
  warmup_updates: 500
  schedule: wsd
  final_share: 0.1
train:
  updates: 150000
  ema_decay: 0.999
  held_out_every: 2000
checkpoint:
  every: 2000
