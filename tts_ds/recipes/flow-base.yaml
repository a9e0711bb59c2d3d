# The size, batch and peak rate of F5-TTS v1 Base, with text aligned to the frames.
model:
  family: flow
  width: 1024
  layers: 22
  heads: 16
  text_width: 512
  text_layers: 4
  aligner_width: 256
  prior_updates: 10000
data:
  batch_seconds: 3276.8 # 307,200 frames
audio: # Vocos's mels, which makes it the default vocoder
  sample_rate: 24000
  n_mels: 100
  hop_length: 256
  n_fft: 1024
optimizer:
  name: muon
  learning_rate: 7.5e-5
  warmup_updates: 20000
  schedule: wsd
train:
  updates: 1200000
  ema_decay: 0.9999
  held_out_every: 5000
eval:
  every: 10000
  asr: openai/whisper-large-v3
checkpoint:
  every: 5000
