# The sizes, rates, batch and beam are its paper's. With `prepare --scene-graphs`, set model.graph=scene.
extends: nic-coco
model:
  name: sgae
  width: 1000
  dictionary: 10000
sentences:
  epochs: 40
  batch_size: 20
  lr: 5.0e-4
  schedule: cosine  # ours
captioner:
  epochs: 20
  batch_size: 20
  lr: 5.0e-4
  schedule: cosine  # ours
  scheduled_sampling: 0.25  # ours
decoding:
  beam: 5
