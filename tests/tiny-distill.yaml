# A student of tiny-flow.yaml.
extends: tiny-flow.yaml
model:
  family: distill
  teacher_steps: 2
train:
  updates: 4
