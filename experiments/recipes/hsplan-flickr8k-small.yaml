# For the studies that train HS-PLAN many times.
extends: hsplan-flickr8k
model:
  width: 128
  heads: 2
  feed_forward: 256
pointer:
  epochs: 1
  lr: 1.5e-3
captioner:
  epochs: 3
  lr: 2.5e-3
  warmup_steps: 100
joint:
  epochs: 3
  lr: 2.0e-3
  fronted: 0.0
