extends: nic-tiny
model:
  name: adapatt
