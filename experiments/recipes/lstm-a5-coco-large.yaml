# Scaled as hsplan-coco-large is.
extends: lstm-a5-coco
captioner: {batch_size: 160, lr: 4.0e-4, warmup_steps: 200}
scst: {batch_size: 160, lr: 8.0e-5}
