title: What bf16 costs
about: The default is bf16 only where the hardware has it.
recipe: hsplan-$size
through: joint
seeds: [0, 1, 2]
rows:
  - {name: fp32, set: {precision: fp32}, reference: true}
  - {name: default, set: {precision: auto}}
