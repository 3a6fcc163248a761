# Scaled as hsplan-coco-large is.
extends: eta-coco
captioner: {batch_size: 160, lr: 1.2e-3, warmup_steps: 1250, clip_norm: 5.0}
scst: {batch_size: 160, lr: 4.0e-5}
