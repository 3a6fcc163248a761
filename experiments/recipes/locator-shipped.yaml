# The locator that ships: `make locator-shipped SOURCE=DIR` trains it on coco-small. See docs/locating.md.
seed: 0
backbone: siglip2
stages: [locator]
model:
  name: wordplan
  width: 16
  heads: 1
  feed_forward: 16
  decoder_layers: 1
locator:
  epochs: 8
  batch_size: 8
  lr: 4.0e-3
  warmup_steps: 50
  schedule: cosine
  weight_decay: 0.1
  clip_norm: 5
