extends: nic-flickr8k
model:
  name: adapatt
  width: 400
  boxes: true
  global_feature: true
