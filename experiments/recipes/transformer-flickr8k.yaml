extends: nic-flickr8k
model:
  name: transformer
  width: 256
  heads: 4
  feed_forward: 1024
  encoder_layers: 1
  decoder_layers: 3
  dropout: 0.1
  boxes: true
  global_feature: true
