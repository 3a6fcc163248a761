# make coco-small SOURCE=DIR, or make flickr8k SOURCE=DIR
title: Does planning pay?
about: Every row has the same SigLIP 2 features and the same SCST.
caveats: A row's seeds share its text and planner stages, so their spread leaves out the chance in those.
size: coco-small
seeds: [0, 1, 2]
rows:
  - {name: Transformer, recipe: transformer-$size-siglip2, reference: true}
  - {name: word plans, recipe: wordplan-$size}
  - {name: Transformer with the text and picking, recipe: transformer-text-$size}
  - {name: word plans with no extra text, recipe: wordplan-$size, set: {model.text: false, text.epochs: 3}, seeds: [0]}
  - {name: a retrieved caption, of: word plans, evaluate: {set: {picking.source: library}}, seeds: [0]}
  - {name: the same words unordered, recipe: wordplan-$size, set: {model.plan: unordered}, seeds: [0]}
  - {name: the reference's words, of: word plans, evaluate: {oracle: words}, seeds: [0]}

  - {name: typed, table: two typed words, of: word plans, evaluate: {oracle: typed, unconstrained: true}, seeds: [0]}
  - {name: reversed, table: two typed words, of: word plans, evaluate: {oracle: reversed, unconstrained: true}, seeds: [0]}
