# For 8 GPUs of 80 GB, and 20,000 to 100,000 hours of speech. `doctor` estimates 170 H100-hours.
# It has F5-TTS's number of weights and sees as much audio, in a quarter of the operations.
model:
  family: flow
  backbone: multirate
  width: 1024
  layers: 22
  heads: 16
  text_width: 512
  text_layers: 4
  aligner_width: 256
  prior_updates: 10000
  durations: drawn
data:
  batch_seconds: 3276.8 # 307,200 frames
audio: # Vocos's mels, which makes it the default vocoder
  sample_rate: 24000
  n_mels: 100
  hop_length: 256
  n_fft: 1024
optimizer:
  name: muon
  learning_rate: 1.6e-4
  warmup_updates: 5000
  schedule: wsd
train:
  updates: 1200000
  micro_batch_seconds: 450
  ema_decay: 0.9999
  held_out_every: 5000
eval:
  every: 10000
  asr: openai/whisper-large-v3
checkpoint:
  every: 5000
