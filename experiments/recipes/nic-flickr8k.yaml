# The baselines share this schedule, and have about as many parameters as hsplan-flickr8k. See docs/results-papers.md.
seed: 0
backbone: owlvit
model:
  name: nic
  width: 544
  dropout: 0.3
  feature_dropout: 0.3
captioner:
  epochs: 12
  batch_size: 20
  lr: 2.0e-3
  warmup_steps: 200
  schedule: cosine
  weight_decay: 0.1
  label_smoothing: 0.1
  best_by: cider
scst:
  epochs: 6
  batch_size: 20
  lr: 1.0e-4
  temperature: 0.5
  warmup_steps: 50
  schedule: cosine
decoding:
  beam: 3
  length_penalty: 1.0
