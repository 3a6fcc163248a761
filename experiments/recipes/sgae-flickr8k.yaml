# The sentence autoencoder comes on top of the budget of parameters. Only its dictionary is used to caption.
extends: updown-flickr8k
model:
  name: sgae
  width: 280
  dictionary: 512
sentences:
  epochs: 4
  batch_size: 20
  lr: 2.0e-3
  warmup_steps: 50
  schedule: cosine
