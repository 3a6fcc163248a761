# The width, heads, steps, time cost and rate are its paper's.
extends: nic-coco
model:
  name: aat
  width: 1024
  heads: 8
  attention_steps: 4
  time_cost: 1.0e-4
captioner:
  epochs: 20
  schedule: cosine  # ours
  scheduled_sampling: 0.25
