extends: nic-flickr8k
model:
  name: att2in
  width: 448
  boxes: true
  global_feature: true
