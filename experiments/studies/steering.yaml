title: Following typed plans
about: >-
  A plan is the first two different things that a reference names, in its order or reversed, and is matched to regions
  as a typed one is. The shares are of the images that have such a reference, and the others keep the pointer's plan.
recipe: hsplan-$size
rows:
  - {name: joint, through: joint}
  - {name: joint typed unconstrained, of: joint, evaluate: {oracle: typed, unconstrained: true}}
  - {name: joint reversed unconstrained, of: joint, evaluate: {oracle: reversed, unconstrained: true}}
  - {name: joint typed, of: joint, evaluate: {oracle: typed}}
  - {name: joint reversed, of: joint, evaluate: {oracle: reversed}}
  - {name: scst, of: joint, through: scst, reference: true}
  - {name: scst typed unconstrained, of: scst, evaluate: {oracle: typed, unconstrained: true}}
  - {name: scst reversed unconstrained, of: scst, evaluate: {oracle: reversed, unconstrained: true}}
  - {name: scst typed, of: scst, evaluate: {oracle: typed}}
  - {name: scst reversed, of: scst, evaluate: {oracle: reversed}}
