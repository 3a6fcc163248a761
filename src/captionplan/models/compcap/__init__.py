"""CompCap (Dai, Fidler and Lin, NeurIPS 2018)."""
