extends: nic-tiny
model:
  name: att2in
