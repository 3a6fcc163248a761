# The width, rate and beam are its paper's. With `prepare --scene-graphs`, model.graph=scene is its semantic half.
extends: nic-coco
model:
  name: gcn-lstm
  width: 1000
captioner:
  lr: 5.0e-4
  schedule: cosine  # ours
  scheduled_sampling: 0.25  # ours
