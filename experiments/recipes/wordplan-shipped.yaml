# The default model: `make wordplan-shipped SOURCE=DIR` trains it on coco-small.
extends: wordplan-coco-small
stages: [text, planner, captioner]  # SCST would add two points, and more objects that are not there
model:
  width: 224
  feed_forward: 448
  naming: {bank: things-1}
text:
  epochs: 2
