model:
  family: plain_family:Plain
data:
  batch_seconds: 32
  group_seconds: 8
audio:
  n_mels: 48
optimizer:
  learning_rate: 3.0e-3
  warmup_updates: 20
train:
  updates: 1000
