# The size and schedule of Grad-TTS.
model:
  family: gradtts
data:
  batch_seconds: 105 # 16 clips of LJSpeech
  group_seconds: 35
audio: # the paper's mels, which BigVGAN's 22 kHz, 80-band model takes
  sample_rate: 22050
  n_mels: 80
  hop_length: 256
  n_fft: 1024
  f_max: 8000
  convention: bigvgan
optimizer:
  learning_rate: 1.0e-4
  weight_decay: 0
  schedule: wsd
train:
  updates: 1700000
  held_out_every: 5000
checkpoint:
  every: 5000
eval: # the diffusion loss is flat long before the speech stops getting better
  every: 10000
