# For SigLIP 2 features, and a dataset that was prepared with --text. See docs/wordplan.md.
seed: 0
backbone: siglip2
model:
  name: wordplan
  width: 160
  heads: 4
  feed_forward: 320
  decoder_layers: 2
  dropout: 0.1
  feature_dropout: 0.3
text:
  seed: 0  # a study's seeds share this stage and the next
  lr: 3.0e-3
  warmup_steps: 30
  schedule: cosine
  weight_decay: 0.01
  clip_norm: 5
planner:
  seed: 0
  epochs: 4
  batch_size: 20
  lr: 3.0e-2
  schedule: cosine
captioner:
  epochs: 1
  passes: 4
  batch_size: 20
  lr: 1.5e-3
  warmup_steps: 30
  schedule: cosine
  weight_decay: 0.01
  clip_norm: 5
scst:  # as in transformer-coco-small-siglip2
  epochs: 3
  batch_size: 20
  lr: 2.0e-4
  temperature: 0.5
  warmup_steps: 20
  schedule: cosine
