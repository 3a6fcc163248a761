# The plain Transformer for COCO's bottom-up features, at the size that benchmarks/speed.py times.
# This recipe has not been run on COCO.
seed: 0
data:
  max_words: 16
  standardize: false
  workers: 4
backbone: owlvit  # for photos. The paper's own features are imported, and those are always taken
model:
  name: transformer
  width: 512
  heads: 8
  feed_forward: 2048
  encoder_layers: 3
  decoder_layers: 3
  dropout: 0.1
  feature_dropout: 0.0
captioner:
  epochs: 15
  batch_size: 10
  lr: 3.0e-4
  warmup_steps: 20000
  schedule: cosine
  best_by: cider
scst:
  epochs: 15
  batch_size: 10
  lr: 1.0e-5
  samples: 5
  baseline: greedy
decoding:
  beam: 3
