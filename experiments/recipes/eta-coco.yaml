# The width and heads are its paper's, and the schedule is the plain Transformer's.
extends: transformer-coco
model:
  name: eta
  encoder_layers: 6
  decoder_layers: 6
