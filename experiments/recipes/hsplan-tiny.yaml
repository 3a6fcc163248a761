# Learns the scenes of `captionplan synth` in under a minute on two cores.
seed: 0
precision: fp32  # too small to gain from bf16
model:
  name: hsplan
  plan: prefix
  width: 64
  heads: 4
  feed_forward: 128
  pointer_layers: 1
  encoder_layers: 1
  decoder_layers: 2
  boxes: true
pointer:
  epochs: 4
  batch_size: 10
  lr: 3.0e-3
  warmup_steps: 10
  schedule: cosine
captioner:
  epochs: 10
  batch_size: 10
  lr: 5.0e-3
  warmup_steps: 20
  schedule: cosine
  freeze: [pointer]
joint:
  epochs: 4
  batch_size: 10
  lr: 2.0e-3
  warmup_steps: 10
  schedule: cosine
scst:
  epochs: 2
  batch_size: 10
  lr: 2.0e-4
  freeze: [reconstruction, pointer]
