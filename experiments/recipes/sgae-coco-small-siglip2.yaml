extends: updown-coco-small-siglip2
model:
  name: sgae
  dictionary: 512
sentences:
  epochs: 4
  batch_size: 20
  lr: 2.0e-3
  warmup_steps: 50
  schedule: cosine
