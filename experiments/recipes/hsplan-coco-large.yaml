# hsplan-coco for several GPUs: 16 times the batch, 4 times the rates, and a warm-up over as many images.
# The scaling is the square-root rule for Adam. This recipe has not been run on COCO.
extends: hsplan-coco
data:
  workers: 6
pointer: {batch_size: 160, lr: 8.0e-4, warmup_steps: 625, clip_norm: 5.0}
captioner: {batch_size: 160, lr: 8.0e-4, warmup_steps: 625, clip_norm: 5.0}
joint: {batch_size: 160, lr: 8.0e-4, warmup_steps: 125, clip_norm: 5.0}
scst: {batch_size: 160, lr: 4.0e-5}
