# make coco-small SOURCE=DIR
title: Do word plans pay?
about: >-
  The control is the tuned Transformer with word plans' extra text and picker, and as many candidates. Evidence is the
  locator's veto on things that it cannot find.
caveats: A row's seeds share its text and planner stages, so their spread leaves out the chance in those.
size: coco-small
seeds: [0, 1, 2]
rows:
  - {name: control, recipe: control-$size, reference: true}
  - {name: word plans, recipe: wordplan-$size}
  - name: word plans with evidence
    of: word plans
    evaluate: {set: {picking: {unfound: 0.3, found_from: 0.8, miscounted: 0.1}}}
