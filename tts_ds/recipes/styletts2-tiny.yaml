# Learns to speak a small corpus in minutes on two CPU cores, at the sample rate of its shards.
model:
  family: styletts2
  acoustic_share: 0.5
  adversarial_share: 0.15
  prosody_share: 0.25
  joint_learning_rate_factor: 0.2
  width: 64
  text_layers: 1
  aligner_width: 64
  prior_updates: 300
  style_width: 8
  style_encoder_widths: [4, 8, 16]
  style_seconds: 0.6
  mel_mean: -3
  frame_width: 64
  frame_blocks: 1
  harmonics: 12
  decoder_width: 192
  upsample_rates: [1]
  residual_kernels: [3]
  residual_dilations: [1]
  segment_seconds: 1.0
  judged_seconds: 0.08
  periods: [2, 3]
  period_widths: [8, 16, 32]
  resolution_seconds: [0.025]
  resolution_width: 4
  bert_width: 48
  bert_inner_width: 96
  bert_embedding_width: 32
  bert_layers: 2
  bert_heads: 3
  prosody_layers: 1
  longest_token_seconds: 0.6
  denoiser_layers: 1
  denoiser_heads: 2
  drop_reference: 0.5
  speech_model: openai/whisper-tiny
  speech_model_width: 384
  speech_model_layers: 1
  speech_seconds: 0.6
  speech_discriminator_width: 16
data:
  batch_seconds: 32
  group_seconds: 8
  neighbours: 1
audio:
  n_mels: 48
optimizer:
  learning_rate: 3.0e-3
  beta1: 0.8
  beta2: 0.99
  warmup_updates: 30
train:
  updates: 2400
  ema_decay: 0.99
  held_out_every: 500
checkpoint:
  every: 1000
