extends: updown-flickr8k
model:
  name: aat
  heads: 4
  attention_steps: 2  # of its paper's 4, to keep to the others' training time
