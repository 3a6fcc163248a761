extends: transformer-flickr8k
model:
  name: eta
  width: 224
  feed_forward: 768
  decoder_layers: 2
