extends: transformer-coco-small-siglip2
model:
  name: eta
