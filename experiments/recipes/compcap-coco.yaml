# CompCap as published (Dai, Fidler and Lin 2018, section 4.1). The widths, thresholds and negatives that
# the paper omits are its authors'. Lines marked "ours" fill in the rest. This recipe has not been run on COCO.
seed: 0
data:
  max_words: 18
  standardize: false
  workers: 4
backbone: owlvit  # for photos. The paper's own features are imported, and those are always taken
model:
  name: compcap
  count_threshold: 50
  classifier_width: 2048
  classifier_regions: false
  width: 512
  dropout: 0.1  # ours
  feature_dropout: 0.1  # ours
phrases:
  epochs: 20  # ours
  batch_size: 50  # ours
  lr: 1.0e-4
connector:
  epochs: 20  # ours
  batch_size: 10  # ours
  lr: 1.0e-4
  negatives: left
completeness:
  epochs: 5  # ours
  batch_size: 10  # ours
  lr: 1.0e-4
  bad_compositions: false
decoding:
  beam: 3
composer:
  phrases: 7
  min_probability: 0.2
  score: paper
  connectors: 1
  edges: false
  complete_at: 0.7
