# SmolLM2-135M, whose tokenizer suits English, for one GPU. Run `tts-ds encode` first.
model:
  family: lm
  backbone: HuggingFaceTB/SmolLM2-135M
data:
  batch_seconds: 320 # about 32,000 tokens with 8 codebooks of Mimi
optimizer:
  learning_rate: 3.0e-4
  beta2: 0.95
  warmup_updates: 500
  schedule: wsd
  final_share: 0.1
train:
  updates: 50000
  micro_batch_seconds: 160
  ema_decay: 0
