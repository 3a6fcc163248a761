# The width is its paper's.
extends: nic-coco
model:
  name: updown
  width: 1000
