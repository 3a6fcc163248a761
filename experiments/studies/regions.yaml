# make regions SOURCE=DIR
title: Does HS-PLAN's plan pay?
about: >-
  Every row has the same real regions, width and epochs of captions, and no SCST, as in the paper's ablation. True plans
  are from Flickr30k Entities, and guessed ones from the regions' labels.
size: flickr8k-regions
recipe: hsplan-$size
through: joint
seeds: [0, 1, 2]
rows:
  - {name: no plan, set: {model: {plan: none, position_encoding: false}}, reference: true}
  - {name: true prefix plans}
  - {name: true full plans, set: {model.plan: full}}
  - {name: guessed prefix plans, set: {model.guessed_plans: true}}
  - {name: Transformer, recipe: transformer-$size, through: captioner, like: true prefix plans}
  - {name: the reference's true plan, of: true prefix plans, evaluate: {oracle: plans}, seeds: [0]}
