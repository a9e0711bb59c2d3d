extends: tiny-vocoder.yaml
model:
  generator: vocos
