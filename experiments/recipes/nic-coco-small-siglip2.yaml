# The recurrent baselines share this. It is small and short, so that the transfer study can train ten models on a CPU.
seed: 0
backbone: siglip2
model:
  name: nic
  width: 128
  dropout: 0.1
  feature_dropout: 0.3
captioner:
  epochs: 4
  batch_size: 20
  lr: 8.0e-3
  warmup_steps: 50
  schedule: cosine
  weight_decay: 0.1
  label_smoothing: 0.1
  clip_norm: 1.0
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
