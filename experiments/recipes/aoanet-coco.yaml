# The sizes and rate are its paper's.
extends: nic-coco
model:
  name: aoanet
  width: 1024
  heads: 8
  encoder_layers: 6
captioner:
  lr: 2.0e-4
  schedule: cosine  # ours
