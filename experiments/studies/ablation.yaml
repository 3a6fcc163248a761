title: Which parts of HS-PLAN help
about: HS-PLAN's Table 3, after cross-entropy training. Rows without a plan get the same number of caption epochs.
recipe: hsplan-$size
through: joint
seeds: [0, 1, 2]
rows:
  - name: base
    reference: true
    set: {model: {reconstruction: false, plan: none, position_encoding: false}}
  - name: position encoding
    set: {model: {reconstruction: false, plan: none, position_encoding: true}}
  - name: reconstruction
    set: {model: {reconstruction: true, plan: none, position_encoding: false}}
  - name: plan and position encoding
    set: {model: {reconstruction: false, plan: full, position_encoding: true}}
  - name: reconstruction and position encoding
    set: {model: {reconstruction: true, plan: none, position_encoding: true}}
  - name: reconstruction and plan
    set: {model: {reconstruction: true, plan: full, position_encoding: false}}
  - name: all three
    set: {model: {reconstruction: true, plan: full, position_encoding: true}}
quoted:
  - source: Yuan, Bai and Yuan 2020, Table 3, on COCO's Karpathy test split
    columns: [BLEU-1, BLEU-4, METEOR, ROUGE-L, CIDEr-D, SPICE]
    rows:
      base: [76.4, 36.7, 27.5, 56.0, 117.2, 20.8]
      position encoding: [76.2, 36.2, 27.4, 56.3, 116.5, 20.7]
      reconstruction: [77.7, 37.0, 28.2, 57.3, 118.0, 21.5]
      plan and position encoding: [77.2, 37.7, 28.6, 57.8, 118.7, 21.9]
      reconstruction and position encoding: [77.1, 37.1, 27.8, 56.7, 117.6, 21.2]
      reconstruction and plan: [77.6, 37.4, 28.3, 57.5, 117.9, 21.5]
      all three: [78.5, 38.5, 29.1, 58.9, 120.9, 22.3]
