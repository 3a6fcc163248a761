extends: updown-coco-small-siglip2
model:
  name: aat
  heads: 4
  attention_steps: 2
