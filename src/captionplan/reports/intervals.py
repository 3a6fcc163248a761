"""A paired bootstrap of the difference between two rows (Koehn 2004), over images and over seeds."""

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
    """Each is [seeds, images], and both get the same draw of images. With `same_models`, of seeds too."""
    rng, images = np.random.default_rng(0), ours.shape[1]
    both, drawn = np.concatenate([ours, theirs]), np.empty(RESAMPLES)
    for i in range(RESAMPLES):
        means = both @ np.bincount(rng.integers(images, size=images), minlength=images) / images
        first, second = (rng.integers(len(rows), size=len(rows)) for rows in (ours, theirs))
        drawn[i] = means[first].mean() - means[len(ours) + (first if same_models else second)].mean()
    low, high = np.quantile(drawn, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return Difference(float(ours.mean() - theirs.mean()), float(low), float(high))
