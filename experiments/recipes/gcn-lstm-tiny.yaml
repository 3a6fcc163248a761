extends: nic-tiny
model:
  name: gcn-lstm
