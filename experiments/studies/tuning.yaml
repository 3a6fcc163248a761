# captionplan study tuning --size flickr8k --split val --data data/flickr8k --run runs/studies
title: The baselines' learning rates
about: Two epochs each, on the recipe's schedule.
through: captioner
sweep:
  label: learning rate
  points: [{x: 0.001}, {x: 0.002}, {x: 0.004}]
set:
  captioner: {lr: $x, epochs: 2, warmup_steps: 100}
rows:
  - {name: NIC, recipe: nic-$size}
  - {name: Att2in, recipe: att2in-$size}
  - {name: AdapAtt, recipe: adapatt-$size}
  - {name: Up-Down, recipe: updown-$size}
  - {name: LSTM-A5, recipe: lstm-a5-$size}
  - {name: Transformer, recipe: transformer-$size, reference: true}
  - {name: AoANet, recipe: aoanet-$size}
