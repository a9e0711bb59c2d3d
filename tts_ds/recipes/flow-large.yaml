# For 64 GPUs of 80 GB, and 50,000 hours or more in many languages.
# With 400 Gbit/s for each GPU (`--network-gbits 3200`), `doctor` estimates 1,300 H100-hours.
extends: flow-base
model:
  width: 1536
  layers: 30
  heads: 24
  text_width: 768
  text_layers: 6
  aligner_width: 384
data:
  batch_seconds: 12800
  language_temperature: 2
optimizer:
  learning_rate: 1.6e-4
train:
  updates: 900000
  micro_batch_seconds: 250
