# Tests give it a speech model of their own making.
extends: tiny-common.yaml
model:
  family: styletts2
  acoustic_share: 0.17
  adversarial_share: 0.33
  prosody_share: 0.17
  joint_learning_rate_factor: 0.5
  width: 8
  text_layers: 1
  aligner_width: 7
  aligner_layers: 1
  prior_updates: 3
  style_width: 2
  style_encoder_widths: [2, 5]
  style_seconds: 0.5
  frame_width: 7
  frame_blocks: 1
  harmonics: 2
  decoder_width: 10
  upsample_rates: [2]
  residual_kernels: [3]
  residual_dilations: [1]
  segment_seconds: 0.6 # longer than some clips
  judged_seconds: 0.05
  periods: [3]
  period_widths: [4, 5]
  resolution_seconds: [0.01]
  resolution_width: 2
  bert_width: 8
  bert_inner_width: 10
  bert_embedding_width: 5
  bert_layers: 2
  bert_heads: 2
  bert_positions: 10
  prosody_layers: 1
  longest_token_seconds: 0.2
  denoiser_layers: 1
  denoiser_heads: 2
  drop_reference: 0.3
  drop_text: 0.3
  speech_model_width: 16
  speech_model_layers: 1
  speech_seconds: 0.2
  speech_discriminator_width: 2
  steps: 2
train:
  # With seed 0, rounding decides which side of a kink one update is on: its loss agrees, and its gradient jumps.
  seed: 1
  updates: 6
  held_out_every: 3
