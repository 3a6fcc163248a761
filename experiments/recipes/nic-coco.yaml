# NIC for COCO's bottom-up features. The LSTM baselines share this schedule. Its rate, caption length and beam are
# those under which CompCap's paper trained its baselines, and the rest is ours. None has been run on COCO.
seed: 0
data:
  max_words: 18
  standardize: false
  workers: 4
backbone: owlvit  # for photos. The paper's own features are imported, and those are always taken
model:
  name: nic
  width: 512
  dropout: 0.3
  feature_dropout: 0.0
captioner:
  epochs: 30
  batch_size: 10
  lr: 1.0e-4
  best_by: cider
scst:
  epochs: 15
  batch_size: 10
  lr: 2.0e-5
  baseline: greedy
decoding:
  beam: 3
