# Scaled as hsplan-coco-large is.
extends: compcap-coco
phrases: {batch_size: 200, lr: 2.0e-4}
connector: {batch_size: 160, lr: 4.0e-4, warmup_steps: 200}
completeness: {batch_size: 160, lr: 4.0e-4, warmup_steps: 200}
