extends: updown-flickr8k
model:
  name: gcn-lstm
  width: 320
