# transformer-coco for several GPUs, scaled as hsplan-coco-large is. This recipe has not been run on COCO.
extends: transformer-coco
data:
  workers: 6
captioner: {batch_size: 160, lr: 1.2e-3, warmup_steps: 1250, clip_norm: 5.0}
scst: {batch_size: 160, lr: 4.0e-5}
