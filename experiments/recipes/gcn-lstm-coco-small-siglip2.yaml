extends: updown-coco-small-siglip2
model:
  name: gcn-lstm
