# The width is its paper's, and the classifier is compcap-coco's.
extends: nic-coco
model:
  name: lstm-a5
  width: 1024
  count_threshold: 50
  classifier_width: 2048
phrases:
  epochs: 20
  batch_size: 50
  lr: 1.0e-4
