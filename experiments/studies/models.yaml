title: HS-PLAN and the baselines
about: HS-PLAN's Table 1. Every model reads the same features.
through: captioner
rows:
  - {name: NIC, table: after cross-entropy, recipe: nic-$size}
  - {name: Att2in, table: after cross-entropy, recipe: att2in-$size}
  - {name: AdapAtt, table: after cross-entropy, recipe: adapatt-$size}
  - {name: Up-Down, table: after cross-entropy, recipe: updown-$size}
  - {name: LSTM-A5, table: after cross-entropy, recipe: lstm-a5-$size}
  - {name: Transformer, table: after cross-entropy, recipe: transformer-$size}
  - {name: AoANet, table: after cross-entropy, recipe: aoanet-$size}
  - {name: HS-PLAN, table: after cross-entropy, recipe: hsplan-$size, through: joint, reference: true}
  - {name: NIC with SCST, table: after SCST, of: NIC, through: scst}
  - {name: Att2in with SCST, table: after SCST, of: Att2in, through: scst}
  - {name: AdapAtt with SCST, table: after SCST, of: AdapAtt, through: scst}
  - {name: Up-Down with SCST, table: after SCST, of: Up-Down, through: scst}
  - {name: LSTM-A5 with SCST, table: after SCST, of: LSTM-A5, through: scst}
  - {name: Transformer with SCST, table: after SCST, of: Transformer, through: scst}
  - {name: AoANet with SCST, table: after SCST, of: AoANet, through: scst}
  - {name: HS-PLAN with SCST, table: after SCST, of: HS-PLAN, through: scst, reference: true}
  - {name: GCN-LSTM, table: after cross-entropy, recipe: gcn-lstm-$size}
  - {name: SGAE, table: after cross-entropy, recipe: sgae-$size}
  - {name: ETA, table: after cross-entropy, recipe: eta-$size}
  - {name: AAT, table: after cross-entropy, recipe: aat-$size}
  - {name: GCN-LSTM with SCST, table: after SCST, of: GCN-LSTM, through: scst}
  - {name: SGAE with SCST, table: after SCST, of: SGAE, through: scst}
  - {name: ETA with SCST, table: after SCST, of: ETA, through: scst}
  - {name: AAT with SCST, table: after SCST, of: AAT, through: scst}
quoted:
  - source: Yuan, Bai and Yuan 2020, Table 1, after cross-entropy, on COCO's Karpathy test split
    columns: [BLEU-1, BLEU-4, METEOR, ROUGE-L, CIDEr-D, SPICE]
    rows:
      LSTM (Vinyals et al.): [null, 29.6, 25.2, 52.6, 94.0, null]
      SCST (Rennie et al.): [null, 30.0, 25.9, 53.4, 99.4, null]
      Up-Down: [77.2, 36.2, 27.0, 56.4, 113.5, 20.3]
      GCN-LSTM: [77.3, 36.8, 27.9, 57.0, 116.3, 20.9]
      ETA: [77.3, 37.1, 28.1, 57.2, 117.9, 21.4]
      AAT: [null, 37.0, 28.1, 57.3, 117.2, 21.2]
      AoANet: [77.4, 37.2, 28.4, 57.5, 119.8, 21.3]
      HS-PLAN: [78.5, 38.5, 29.1, 58.9, 121.8, 22.3]
  - source: Yuan, Bai and Yuan 2020, Table 1, after SCST, on COCO's Karpathy test split
    columns: [BLEU-1, BLEU-4, METEOR, ROUGE-L, CIDEr-D, SPICE]
    rows:
      LSTM (Vinyals et al.): [null, 31.9, 25.5, 54.3, 106.3, null]
      SCST (Rennie et al.): [null, 34.2, 26.7, 55.7, 114.0, null]
      Up-Down: [79.8, 36.3, 27.7, 56.9, 120.1, 21.4]
      GCN-LSTM: [80.5, 38.2, 28.5, 58.3, 127.6, 22.0]
      ETA: [81.5, 39.3, 28.8, 58.9, 126.6, 22.7]
      SGAE: [80.8, 38.4, 28.4, 58.6, 127.8, 22.1]
      AAT: [null, 38.7, 28.6, 58.5, 128.6, 22.2]
      AoANet: [80.2, 38.9, 29.2, 58.8, 129.8, 22.4]
      HS-PLAN: [81.6, 40.3, 29.7, 59.9, 133.4, 23.6]
