# updown-coco for several GPUs, scaled as hsplan-coco-large is. This recipe has not been run on COCO.
extends: updown-coco
data:
  workers: 6
captioner: {batch_size: 160, lr: 4.0e-4, warmup_steps: 200}
scst: {batch_size: 160, lr: 8.0e-5}
