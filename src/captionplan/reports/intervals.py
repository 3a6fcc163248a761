"""A paired bootstrap of the difference between two rows (Koehn 2004), widened by their seeds' spread."""

from dataclasses import dataclass

import numpy as np

RESAMPLES, LEVEL = 2000, 0.95


@dataclass(frozen=True)
class Difference:
    mean: float
    low: float
    high: float

    @property
    def resolved(self) -> bool:
        return self.low > 0 or self.high < 0


def difference(ours: np.ndarray, theirs: np.ndarray, same_models: bool = False) -> Difference:
    """Each is [seeds, images]. With `same_models`, their seeds are paired too."""
    rng, gaps = np.random.default_rng(0), ours.mean(axis=0) - theirs.mean(axis=0)
    drawn = np.array([gaps[rng.integers(len(gaps), size=len(gaps))].mean() for _ in range(RESAMPLES)])
    # Resampling so few seeds would understate their spread, so that part is drawn from Welch's t.
    samples = [
        rows.mean(axis=1) for rows in ([ours - theirs] if same_models else [ours, theirs]) if len(rows) > 1
    ]
    variances = [sample.var(ddof=1) / len(sample) for sample in samples]
    if (variance := sum(variances)) > 1e-12:
        freedom = variance**2 / sum(v**2 / (len(s) - 1) for v, s in zip(variances, samples, strict=True))
        drawn += variance**0.5 * rng.standard_t(freedom, RESAMPLES)
    low, high = np.quantile(drawn, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return Difference(float(gaps.mean()), float(low), float(high))
