extends: nic-tiny
model:
  name: updown
