# The strongest model with no plan: the tuned Transformer's size and schedule, with word plans' text and picker.
extends: wordplan-coco-small
model:
  plan: none
  width: 256
  feed_forward: 512
  dropout: 0.2
  feature_dropout: 0.6
text:
  lr: 2.0e-3
captioner:
  epochs: 10
  passes: 1
  lr: 2.5e-3
  warmup_steps: 100
  weight_decay: 0.5
  label_smoothing: 0.1
  best_by: cider
decoding:
  beam: 3
  length_penalty: 1.0
