# Small and short, as nic-coco-small-siglip2 is. The search is the one that was tuned on Flickr8k with OWL-ViT.
extends: compcap-flickr8k
backbone: siglip2
model:
  classifier_width: 256
  width: 128
phrases:
  epochs: 5
  batch_size: 25
  lr: 3.0e-3
connector:
  epochs: 2
  lr: 5.0e-3
completeness:
  epochs: 1
  lr: 5.0e-3
