extends: nic-flickr8k
model:
  name: updown
  width: 336
  boxes: true
  global_feature: true
