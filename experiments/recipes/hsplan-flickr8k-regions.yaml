# The width, dropout, decay, epochs of captions and SCST of transformer-flickr8k-regions.
# With `prepare --boxes` and Flickr30k Entities, it learns each caption's true order of regions.
extends: hsplan-flickr8k-siglip2
backbone: siglip2-regions
model:
  width: 256
  feed_forward: 512
  dropout: 0.2
  feature_dropout: 0.5
pointer: {lr: 7.0e-4, weight_decay: 0.3}
captioner: {lr: 1.2e-3, weight_decay: 0.3}
joint: {lr: 1.2e-3, weight_decay: 0.3}
