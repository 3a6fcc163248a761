title: How varied the captions are
about: >-
  CompCap's Table 2. Each image has up to five captions, from one search or from five plans. The image distance is
  between them, the best CIDEr-D lets the references choose among them, and the other measures are of the first.
show: diversity
through: captioner
evaluate: {best: 5}
rows:
  - {name: NIC, recipe: nic-$size}
  - {name: AdapAtt, recipe: adapatt-$size}
  - {name: Up-Down, recipe: updown-$size}
  - {name: LSTM-A5, recipe: lstm-a5-$size}
  - {name: CompCap, recipe: compcap-$size, through: completeness}
  - {name: HS-PLAN from one beam, recipe: hsplan-$size, through: joint, evaluate: {plans: single}}
  - {name: HS-PLAN from several plans, of: HS-PLAN from one beam}
  - {name: HS-PLAN with SCST from one beam, of: HS-PLAN from one beam, through: scst, evaluate: {plans: single}}
  - {name: HS-PLAN with SCST from several plans, of: HS-PLAN from one beam, through: scst}
  - {name: GCN-LSTM, recipe: gcn-lstm-$size}
  - {name: GCN-LSTM by diverse beam search, of: GCN-LSTM, evaluate: {set: {decoding.search: diverse}}}
  - {name: GCN-LSTM by nucleus sampling, of: GCN-LSTM, evaluate: {set: {decoding.search: nucleus}}}
  - {name: GCN-LSTM by top-k sampling, of: GCN-LSTM, evaluate: {set: {decoding.search: top-k}}}
quoted:
  - source: Dai, Fidler and Lin 2018, Table 2, on COCO
    columns: [novel %, unique %, vocabulary usage %, dataset distance, image distance]
    rows:
      NIC: [44.53, 55.05, 6.75, 7.69, 2.25]
      AdapAtt: [49.34, 59.14, 7.22, 7.86, 3.61]
      Up-Down: [45.05, 61.58, 7.97, 7.99, 2.30]
      LSTM-A5: [50.06, 62.61, 8.14, 7.77, 3.70]
      CompCap: [90.48, 83.86, 9.18, 9.85, 5.57]
