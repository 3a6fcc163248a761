title: What the plan is worth
about: >-
  One model of each form follows four kinds of plan. Those by confidence and the shuffled ones are as long as the
  pointer's.
recipe: hsplan-$size
through: joint
seeds: [0, 1, 2]
rows:
  - {name: full, set: {model.plan: full}}
  - {name: full by confidence, of: full, evaluate: {plans: confidence}}
  - {name: full shuffled, of: full, evaluate: {plans: shuffled}}
  - {name: full oracle, of: full, evaluate: {oracle: plans}}
  - {name: prefix, set: {model.plan: prefix}, reference: true}
  - {name: prefix by confidence, of: prefix, evaluate: {plans: confidence}}
  - {name: prefix shuffled, of: prefix, evaluate: {plans: shuffled}}
  - {name: prefix oracle, of: prefix, evaluate: {oracle: plans}}
