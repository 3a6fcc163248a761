# The width is its paper's.
extends: nic-coco
model:
  name: att2in
  width: 512
