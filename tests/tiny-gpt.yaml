extends: tiny-common.yaml
model:
  family: gpt
  vae_share: 0.5
  vae_width: 7
  vae_blocks: 1
  codes: 16
  code_width: 5
  width: 8
  layers: 2
  heads: 2
  text_positions: 10 # fewer than some texts need
  max_seconds: 0.8
  reference_seconds: 0.8
  reference_layers: 1
  drop_reference: 0.3
