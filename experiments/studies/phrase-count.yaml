title: Quality against the number of noun phrases
about: CompCap's Figure 8. The number is the most that may start in the pool, before suppression.
recipe: compcap-$size
sweep:
  label: noun phrases
  points: [{x: 1}, {x: 3}, {x: 5}, {x: 7}, {x: 10}, {x: 20}]
rows:
  - name: CompCap
    evaluate:
      set: {composer.phrases: $x}
