"""The paired bootstrap over images (Koehn 2004)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from captionplan.metrics.metric import Scores, weighted_mean

RESAMPLES, LEVEL = 2000, 0.95
DRAWS_AT_ONCE = 100


def resampled(images: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Draws of the images with replacement, some at a time, as [draws, images]."""
    for _ in range(RESAMPLES // DRAWS_AT_ONCE):
        yield rng.integers(images, size=(DRAWS_AT_ONCE, images))


def interval(drawn: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(drawn, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return float(low), float(high)


@dataclass(frozen=True)
class Difference:
    mean: float
    low: float
    high: float

    @property
    def resolved(self) -> bool:
        return self.low > 0 or self.high < 0


def difference(
    ours: np.ndarray, theirs: np.ndarray, same_models: bool = False, weights: Sequence[np.ndarray] = ()
) -> Difference:
    """Between two rows, widened by their seeds' spread. Each is [seeds, images].

    With `same_models`, their seeds are paired too.

    A score such as CHAIR-i is a ratio of two sums over images, and both are drawn again. Its `weights`,
    ours and then theirs, are the images' parts of the sum below the line.
    """
    gaps = ours.mean(axis=0) - theirs.mean(axis=0)

    def by_seed(images: np.ndarray) -> list[np.ndarray]:
        return [
            weighted_mean(scores[:, images], weights[side][:, images] if weights else None)
            for side, scores in enumerate((ours, theirs))
        ]

    def gap(images: np.ndarray) -> float:
        if not weights:
            return float(gaps[images].mean())
        first, second = by_seed(images)
        return float(first.mean() - second.mean())

    rng, every = np.random.default_rng(0), np.arange(len(gaps))
    drawn = np.array([gap(images) for some in resampled(len(gaps), rng) for images in some])
    # Resampling so few seeds would understate their spread, so that part is drawn from Welch's t.
    first, second = by_seed(every)
    samples = [seeds for seeds in ([first - second] if same_models else [first, second]) if len(seeds) > 1]
    variances = [sample.var(ddof=1) / len(sample) for sample in samples]
    if (variance := sum(variances)) > 1e-12:
        freedom = variance**2 / sum(v**2 / (len(s) - 1) for v, s in zip(variances, samples, strict=True))
        drawn += variance**0.5 * rng.standard_t(freedom, RESAMPLES)
    return Difference(gap(every), *interval(drawn))


# Systems that have one caption an image get p-values too.


@dataclass(frozen=True)
class Contrast:
    """Times 100. A score that cannot be worked out for a draw of images, such as METEOR, has no interval."""

    difference: float
    low: float | None = None
    high: float | None = None
    p: float | None = None  # two-sided, and not corrected for the number of comparisons


def contrasts(systems: Sequence[Scores], images: int) -> list[dict[str, Contrast]]:
    """Each system's scores less the first's. Every system and score meets the same draws."""
    drawn: list[dict[str, list[np.ndarray]]] = [{name: [] for name in scores} for scores in systems]
    for some in resampled(images, np.random.default_rng(0)):
        times = np.stack([np.bincount(own, minlength=images) for own in some]).astype(float)
        for scores, own in zip(systems, drawn, strict=True):
            for name, score in scores.items():
                if (values := score.of_draws(times)) is not None:
                    own[name].append(values)

    def contrast(system: int, name: str) -> Contrast:
        difference = 100 * float(systems[system][name].value - systems[0][name].value)
        if not drawn[0][name]:
            return Contrast(difference)
        gaps = 100 * (np.concatenate(drawn[system][name]) - np.concatenate(drawn[0][name]))
        beyond_zero = min(np.sum(gaps <= 0), np.sum(gaps >= 0))
        return Contrast(difference, *interval(gaps), min(1, 2 * int(beyond_zero + 1) / (len(gaps) + 1)))

    return [{}, *({name: contrast(i, name) for name in systems[0]} for i in range(1, len(systems)))]
