extends: nic-tiny
model:
  name: aat
  heads: 4
  attention_steps: 2
