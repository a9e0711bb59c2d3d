# Learns to read new sentences from an hour of one voice, in under half an hour on two CPU cores.
extends: flow-tiny
model:
  text_width: 128
  text_layers: 4
  prior_updates: 100
  mel_mean: -2
  drop_prompt: 0.8
  time_shift: 2
  guidance: 1.5
  temperature: 0.6
  rhythm_variety: 0.7
text:
  phonemes: auto
optimizer:
  name: muon
  weight_decay: 0.1
train:
  updates: 3000
  ema_decay: 0.998
