# Teaches the flow model of finetune.source to speak in four steps. It takes the model, audio and text keys from there.
# The sizes suit flow-mini on a CPU. For a large model, see docs/guides/serve.md.
model:
  family: distill
  steps: 4
data:
  batch_seconds: 12
  group_seconds: 12
  neighbours: 1
optimizer:
  name: muon
  learning_rate: 5.0e-4
  beta2: 0.98
  warmup_updates: 30
  weight_decay: 0
train:
  updates: 400
  micro_batch_seconds: 50
  ema_decay: 0.99
  held_out_every: 500
checkpoint:
  every: 500
monitor:
  enabled: false # the teacher has learned the text already
