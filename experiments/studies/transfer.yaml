# captionplan study transfer --data data/coco --other-data data/flickr30k --run runs/studies
title: Transfer between datasets
about: >-
  CompCap's Figure 5, between --data (A) and --other-data (B). As published, CompCap takes its phrases from a classifier
  trained on the dataset that is scored; the matched row does not.
through: captioner
rows:
  - {name: NIC A to A, table: on A, recipe: nic-$size}
  - {name: AdapAtt A to A, table: on A, recipe: adapatt-$size}
  - {name: Up-Down A to A, table: on A, recipe: updown-$size}
  - {name: LSTM-A5 A to A, table: on A, recipe: lstm-a5-$size}
  - {name: CompCap A to A, table: on A, recipe: compcap-$size, through: completeness, reference: true}
  - {name: NIC B to B, table: on B, recipe: nic-$size, data: other}
  - {name: AdapAtt B to B, table: on B, recipe: adapatt-$size, data: other}
  - {name: Up-Down B to B, table: on B, recipe: updown-$size, data: other}
  - {name: LSTM-A5 B to B, table: on B, recipe: lstm-a5-$size, data: other}
  - {name: CompCap B to B, table: on B, recipe: compcap-$size, data: other, through: completeness, reference: true}
  - {name: NIC B to A, table: on A, of: NIC B to B, evaluate: {data: main}}
  - {name: AdapAtt B to A, table: on A, of: AdapAtt B to B, evaluate: {data: main}}
  - {name: Up-Down B to A, table: on A, of: Up-Down B to B, evaluate: {data: main}}
  - {name: LSTM-A5 B to A, table: on A, of: LSTM-A5 B to B, evaluate: {data: main}}
  - {name: CompCap B to A matched, table: on A, of: CompCap B to B, evaluate: {data: main}}
  - name: CompCap B to A as published
    table: on A
    of: CompCap B to B
    evaluate: {data: main, phrases_from: CompCap A to A}
  - {name: NIC A to B, table: on B, of: NIC A to A, evaluate: {data: other}}
  - {name: AdapAtt A to B, table: on B, of: AdapAtt A to A, evaluate: {data: other}}
  - {name: Up-Down A to B, table: on B, of: Up-Down A to A, evaluate: {data: other}}
  - {name: LSTM-A5 A to B, table: on B, of: LSTM-A5 A to A, evaluate: {data: other}}
  - {name: CompCap A to B matched, table: on B, of: CompCap A to A, evaluate: {data: other}}
  - name: CompCap A to B as published
    table: on B
    of: CompCap A to A
    evaluate: {data: other, phrases_from: CompCap B to B}
