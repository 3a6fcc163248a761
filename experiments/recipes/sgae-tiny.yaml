extends: nic-tiny
model:
  name: sgae
  dictionary: 64
  neighbours: 1
sentences:
  epochs: 3
  batch_size: 10
  lr: 1.0e-2
