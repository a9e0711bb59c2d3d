extends: tiny-common.yaml
model:
  family: vits
  width: 8
  latent_width: 4
  speaker_width: 5
  text_inner_width: 10
  text_layers: 1
  posterior_layers: 2
  flows: 2
  flow_layers: 1
  duration_width: 7
  duration_flows: 2
  duration_layers: 1
  prior_updates: 3
  decoder_width: 20
  upsample_rates: [16, 10]
  residual_kernels: [3]
  residual_dilations: [2]
  segment_seconds: 0.6 # longer than some clips
  judged_seconds: 0.05
  periods: [3]
  period_widths: [4, 5]
  scale_widths: [4, 8]
