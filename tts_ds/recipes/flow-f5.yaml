# F5-TTS v1 Base (Chen et al., 2024), for 8 GPUs of 80 GB and 100,000 hours. `doctor` estimates 540 H100-hours.
# Without the aid, it is intelligible only after some 200,000 updates.
extends: flow-base
model:
  backbone: dit
  alignment: filler
  aid_updates: 100000
  mel_mean: 0
  mel_scale: 1
optimizer:
  name: adamw
  learning_rate: 7.5e-5
  warmup_updates: 20000
train:
  micro_batch_seconds: 200
