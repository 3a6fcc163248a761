extends: nic-flickr8k
model:
  name: aoanet
  width: 352
  heads: 4
  encoder_layers: 1
  boxes: true
  global_feature: true
