# The classifier is compcap-flickr8k's, and comes on top of the budget of parameters.
extends: nic-flickr8k
model:
  name: lstm-a5
  width: 448
  classifier_width: 512
  classifier_regions: true
  shortcuts: true
phrases:
  epochs: 7
  batch_size: 50
  lr: 1.5e-3
  warmup_steps: 50
  schedule: cosine
  weight_decay: 0.1
