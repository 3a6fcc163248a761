# make coco-small SOURCE=DIR
title: Do word plans pay?
size: coco-small
seeds: [0, 1, 2]
rows:
  - {name: control, recipe: control-$size, reference: true}
  - {name: word plans, recipe: wordplan-$size}
  - {name: Transformer, recipe: transformer-$size-siglip2}
