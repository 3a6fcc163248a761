# Word plans at transformer-coco's size and batch, for COCO's photos with SigLIP 2. It has not been run on COCO.
extends: wordplan-coco-small
data: {max_words: 16, workers: 4}
model:
  width: 512
  heads: 8
  feed_forward: 2048
  decoder_layers: 3
  feature_dropout: 0.1
  vocabulary: 10000
  plan_words: 4000
  probe_photos: 20000
text: {lr: 5.0e-4, warmup_steps: 1000}
planner: {epochs: 1}
captioner: {epochs: 15, passes: 1, batch_size: 10, lr: 3.0e-4, warmup_steps: 20000}
scst: {epochs: 5, batch_size: 10, lr: 1.0e-5, warmup_steps: 0}
