title: An ensemble of HS-PLAN
about: The lower half of HS-PLAN's Table 1. The members differ in their seeds, and each follows its own plan.
recipe: hsplan-$size
seeds: [0, 1, 2, 3]
rows:
  - {name: one model, table: after cross-entropy, through: joint}
  - {name: ensemble, table: after cross-entropy, of: one model, ensemble: true}
  - {name: one model with SCST, table: after SCST, of: one model, through: scst}
  - {name: ensemble with SCST, table: after SCST, of: one model with SCST, ensemble: true}
quoted:
  - source: Yuan, Bai and Yuan 2020, Table 1, ensembles after cross-entropy, on COCO's Karpathy test split
    columns: [BLEU-1, BLEU-4, METEOR, ROUGE-L, CIDEr-D, SPICE]
    rows:
      GCN-LSTM: [77.4, 37.1, 28.1, 57.2, 117.1, 21.1]
      ETA: [77.6, 37.8, 28.4, 57.4, 119.3, 21.6]
      AoANet: [78.7, 38.1, 28.5, 58.2, 122.7, 21.7]
      HS-PLAN: [79.0, 39.0, 29.4, 59.2, 124.9, 22.7]
  - source: Yuan, Bai and Yuan 2020, Table 1, ensembles after SCST, on COCO's Karpathy test split
    columns: [BLEU-1, BLEU-4, METEOR, ROUGE-L, CIDEr-D, SPICE]
    rows:
      GCN-LSTM: [80.9, 38.3, 28.6, 58.5, 128.7, 22.1]
      ETA: [81.5, 39.9, 28.9, 59.0, 127.6, 22.6]
      SGAE: [81.0, 39.0, 28.4, 58.9, 129.1, 22.2]
      AoANet: [81.6, 40.2, 29.3, 59.4, 132.0, 22.8]
      HS-PLAN: [82.3, 40.8, 29.9, 60.2, 134.8, 24.0]
