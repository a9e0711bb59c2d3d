extends: tiny-common.yaml
model:
  family: vocoder
  generator: source_filter
  width: 10
  inner_width: 14
  layers: 2
  bands: 7
  blur: 0.5
  segment_seconds: 0.6 # longer than some clips
  judged_seconds: 0.05
  periods: [3]
  period_widths: [4, 5]
  resolution_windows: [64]
  resolution_width: 2
