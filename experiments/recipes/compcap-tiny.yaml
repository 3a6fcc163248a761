# Learns the scenes of `captionplan synth` in under a minute on two cores.
seed: 0
precision: fp32  # too small to gain from bf16
model:
  name: compcap
  classifier_width: 128
  classifier_regions: true
  width: 48
  shortcuts: true
phrases:
  epochs: 12
  batch_size: 10
  lr: 5.0e-3
  warmup_steps: 10
  schedule: cosine
connector:
  epochs: 8
  batch_size: 10
  lr: 1.0e-2
  warmup_steps: 10
  schedule: cosine
completeness:
  epochs: 3
  batch_size: 10
  lr: 1.0e-2
  warmup_steps: 10
  schedule: cosine
decoding:
  beam: 5
  length_penalty: 1.3
composer:
  phrases: 10
  min_probability: 0.1
  detail: 3.0
  connectors: 3
