# Learns the scenes of `captionplan synth` in seconds.
seed: 0
precision: fp32  # too small to gain from bf16
model:
  name: transformer
  width: 64
  heads: 4
  feed_forward: 128
  encoder_layers: 1
  decoder_layers: 2
captioner:
  epochs: 12
  batch_size: 10
  lr: 5.0e-3
  warmup_steps: 20
  schedule: cosine
scst:
  epochs: 2
  batch_size: 10
  lr: 2.0e-4
