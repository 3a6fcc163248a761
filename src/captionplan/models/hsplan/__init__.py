"""HS-PLAN (Yuan, Bai and Yuan, COLING 2020)."""
