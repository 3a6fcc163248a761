extends: nic-tiny
model:
  name: aoanet
  heads: 4
  encoder_layers: 1
