# coco-small from `extract --backbone siglip2`, sized for eight minutes on one CPU core.
seed: 0
backbone: siglip2
model:
  name: transformer
  width: 256
  heads: 4
  feed_forward: 512
  encoder_layers: 0  # SigLIP's regions have already attended to each other
  decoder_layers: 2
  dropout: 0.2
  feature_dropout: 0.6
  boxes: true
captioner:
  epochs: 10
  batch_size: 20
  lr: 2.5e-3
  warmup_steps: 100
  schedule: cosine
  weight_decay: 0.5
  label_smoothing: 0.1
  best_by: cider
scst:
  epochs: 3
  batch_size: 20
  lr: 2.0e-4
  temperature: 0.5
  warmup_steps: 20
  schedule: cosine
decoding:
  beam: 3
  length_penalty: 1.0
