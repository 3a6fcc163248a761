# Learns the scenes of `captionplan synth` in seconds.
seed: 0
precision: fp32  # too small to gain from bf16
model:
  name: nic
  width: 64
captioner:
  epochs: 12
  batch_size: 10
  lr: 1.0e-2
  warmup_steps: 20
  schedule: cosine
scst:
  epochs: 2
  batch_size: 10
  lr: 2.0e-4
