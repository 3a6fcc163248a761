# The width is its paper's.
extends: nic-coco
model:
  name: adapatt
  width: 512
