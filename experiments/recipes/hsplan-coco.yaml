# HS-PLAN as published (Yuan, Bai and Yuan 2020, section 4.1.2), for COCO's bottom-up features.
# Lines marked "ours" fill in what the paper does not state. This recipe has not been run on COCO.
seed: 0
data:
  max_words: 16  # ours
  standardize: false
  workers: 4
backbone: owlvit  # for photos. The paper's own features are imported, and those are always taken
model:
  name: hsplan
  plan: full
  width: 1024
  heads: 8
  pointer_layers: 2
  encoder_layers: 3  # ours
  decoder_layers: 3  # ours
  feed_forward: 2048  # ours
  dropout: 0.1  # ours
  feature_dropout: 0.1  # ours
pointer:
  epochs: 20
  batch_size: 10
  lr: 2.0e-4
  warmup_steps: 10000  # ours
captioner:
  epochs: 20
  batch_size: 10
  lr: 2.0e-4
  warmup_steps: 10000  # ours
  freeze: [pointer]
joint:
  epochs: 20
  batch_size: 10
  lr: 2.0e-4
  warmup_steps: 2000  # ours
  plan_weight: 0.3
scst:
  epochs: 15
  batch_size: 10
  lr: 1.0e-5  # ours
  samples: 5  # ours
  baseline: greedy
  freeze: [reconstruction, pointer]  # ours: the reward cannot reach an argmax pointer
decoding:
  beam: 3  # ours
