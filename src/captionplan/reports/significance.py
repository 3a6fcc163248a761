"""A paired bootstrap over images (Koehn 2004) for systems that have one caption an image, with p-values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from captionplan.metrics.metric import Scores
from captionplan.reports.intervals import interval, resampled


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
