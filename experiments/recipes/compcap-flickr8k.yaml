# Flickr8k, sized for two CPU cores. Scores and cost: docs/results-papers.md.
seed: 0
backbone: owlvit
model:
  name: compcap
  classifier_width: 512
  classifier_regions: true
  width: 160
  shortcuts: true
  dropout: 0.1
  feature_dropout: 0.3
phrases:
  epochs: 7
  batch_size: 50
  lr: 1.5e-3
  warmup_steps: 50
  schedule: cosine
  weight_decay: 0.1
connector:
  epochs: 4
  batch_size: 20
  lr: 3.0e-3
  warmup_steps: 50
  schedule: cosine
  weight_decay: 0.1
  clip_norm: 1.0
completeness:
  epochs: 2
  batch_size: 20
  lr: 3.0e-3
  warmup_steps: 50
  schedule: cosine
  weight_decay: 0.1
  clip_norm: 1.0
decoding:
  beam: 3
  length_penalty: 1.15
composer:
  phrases: 20
  min_probability: 0.05
  max_similarity: 0.8
  detail: 3.0
  phrase_weight: 2.0
  connectors: 4
