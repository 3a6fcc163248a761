# The epochs of captions and the SCST of transformer-coco-small-siglip2. It has more layers, and half the width.
seed: 0
backbone: siglip2
model:
  name: hsplan
  plan: prefix
  width: 128
  heads: 4
  feed_forward: 256
  pointer_layers: 1
  encoder_layers: 1
  decoder_layers: 2
  dropout: 0.1
  feature_dropout: 0.5
  boxes: true
pointer:
  epochs: 2
  batch_size: 20
  lr: 1.5e-3
  warmup_steps: 50
  schedule: cosine
  weight_decay: 0.2
captioner:
  epochs: 4
  batch_size: 20
  lr: 4.0e-3
  warmup_steps: 100
  weight_decay: 0.2
  label_smoothing: 0.1
  freeze: [pointer]
joint:
  epochs: 6
  batch_size: 20
  lr: 3.5e-3
  warmup_steps: 30
  schedule: cosine
  weight_decay: 0.2
  label_smoothing: 0.1
  predicted_plans: 0.75
scst:
  epochs: 3
  batch_size: 20
  lr: 2.0e-4
  temperature: 0.5
  warmup_steps: 20
  schedule: cosine
  freeze: [reconstruction, pointer]
decoding:
  beam: 3
  length_penalty: 1.0
