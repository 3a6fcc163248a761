extends: updown-flickr8k
model:
  name: aat
  heads: 4
