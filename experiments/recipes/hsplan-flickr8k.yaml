# Flickr8k, sized for two CPU cores. Scores and cost: docs/results-papers.md.
seed: 0
backbone: owlvit
model:
  name: hsplan
  plan: prefix
  width: 256
  heads: 4
  feed_forward: 512
  pointer_layers: 1
  encoder_layers: 1
  decoder_layers: 2
  dropout: 0.1
  feature_dropout: 0.3
  boxes: true
  global_feature: true
pointer:
  epochs: 2
  batch_size: 20
  lr: 7.0e-4
  warmup_steps: 100
  schedule: cosine
  weight_decay: 0.1
captioner:
  epochs: 6
  batch_size: 20
  lr: 1.0e-3
  warmup_steps: 200
  weight_decay: 0.1
  label_smoothing: 0.1
  freeze: [pointer]
joint:
  epochs: 6
  batch_size: 20
  lr: 8.0e-4
  warmup_steps: 50
  schedule: cosine
  weight_decay: 0.1
  label_smoothing: 0.05
  predicted_plans: 0.75
  fronted: 0.6
scst:
  epochs: 6
  batch_size: 20
  lr: 1.0e-4
  temperature: 0.5
  warmup_steps: 50
  schedule: cosine
  freeze: [reconstruction, pointer]
decoding:
  beam: 3
  length_penalty: 1.0
