# Scaled as hsplan-coco-large is.
extends: gcn-lstm-coco
captioner: {batch_size: 160, lr: 1.0e-3, warmup_steps: 200}
scst: {batch_size: 160, lr: 8.0e-5}
