extends: nic-tiny
model:
  name: lstm-a5
  classifier_width: 128
  classifier_regions: true
  shortcuts: true
phrases:
  epochs: 12
  batch_size: 10
  lr: 5.0e-3
  warmup_steps: 10
  schedule: cosine
