title: Does HS-PLAN lead at equal size?
about: >-
  In `models` each baseline has its own paper's size. Here every row has HS-PLAN's width, and as many epochs of captions
  as it has.
through: captioner
rows:
  - {name: HS-PLAN, recipe: hsplan-$size, through: joint, reference: true}
  - {name: Transformer, recipe: transformer-$size, like: HS-PLAN}
  - {name: AoANet, recipe: aoanet-$size, like: HS-PLAN}
  - {name: Up-Down, recipe: updown-$size, like: HS-PLAN}
