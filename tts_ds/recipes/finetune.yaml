# For any finetune.source, from which it takes the model, audio and text keys. The sizes suit one GPU.
data:
  batch_seconds: 200
  group_seconds: 50
optimizer:
  learning_rate: 3.0e-5
  warmup_updates: 200
  # Decay would wear away what the new corpus never uses, such as another language's symbols.
  weight_decay: 0
train:
  updates: 10000
  micro_batch_seconds: 50
  ema_decay: 0.999
  held_out_every: 500
checkpoint:
  every: 500
