# F5-TTS v1 Base (Chen et al., 2024). Without the aid, it is intelligible only after some 200,000 updates.
extends: flow-base
model:
  alignment: filler
  aid_updates: 100000
  mel_mean: 0
  mel_scale: 1
optimizer:
  name: adamw
