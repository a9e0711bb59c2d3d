# Qwen3-0.6B, for 64 GPUs of 80 GB and 60,000 hours in many languages. Run `tts-ds encode` first.
# With 400 Gbit/s for each GPU (`--network-gbits 3200`), `doctor` estimates 200 H100-hours.
model:
  family: lm
  backbone: Qwen/Qwen3-0.6B
data:
  batch_seconds: 5120 # about 520,000 tokens with 8 codebooks of Mimi: 8,000 on each of 64 GPUs
optimizer:
  learning_rate: 2.0e-4
  beta2: 0.95
  warmup_updates: 3000
  schedule: wsd
  final_share: 0.1
train:
  updates: 100000 # 2.4 epochs of 60,000 hours
  micro_batch_seconds: 160
  ema_decay: 0
  held_out_every: 2000
checkpoint:
  every: 2000
