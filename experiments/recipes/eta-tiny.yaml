extends: transformer-tiny
model:
  name: eta
  decoder_layers: 1
