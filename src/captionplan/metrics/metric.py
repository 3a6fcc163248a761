"""What a metric is given, and what it gives back. See docs/scoring.md."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from captionplan.data.readers.boxes import Box, Thing
from captionplan.vision.image import FeatureKind, ImageFeatures

if TYPE_CHECKING:  # h5py is slow to import
    from captionplan.vision.features import FeatureFile

NEEDS = ("references", "features", "photos", "objects", "boxes")

Numbers = Sequence[float] | np.ndarray


@dataclass(frozen=True)
class ScoredImage:
    """What is known of an image. A part is sure to be there only if the metric `needs` it."""

    id: str | int
    references: Sequence[str] = ()
    objects: frozenset[str] | None = None  # the names of its annotated classes, in lower case
    photo: Path | None = None
    alias: str | None = None  # a second name for it, such as its photo's
    file: "FeatureFile | None" = None  # with `row`, where its features are stored
    row: int = 0
    size: tuple[float, float] | None = None  # of its photo, in pixels
    boxes: Sequence[Thing] | None = None  # its annotated things, as fractions
    plan: Sequence[tuple[str, Box | None]] | None = None  # its caption's steps, with boxes in pixels

    @property
    def feature_kind(self) -> FeatureKind | None:
        return None if self.file is None else self.file.kind

    @property
    def features(self) -> ImageFeatures | None:
        return None if self.file is None else self.file[self.row]


@dataclass(frozen=True)
class Score:
    """One figure on its own scale, which the suite multiplies by 100 wherever it shows it."""

    value: float
    per_image: Numbers | None = None  # one for each caption, which makes the score usable as a reward
    weights: Numbers | None = None  # where `value` is a weighted mean of those, as a ratio of two sums is
    lower_is_better: bool = False
    is_a_mean: bool = False  # of `per_image`, so that drawing images again gives an interval. BLEU is not
    redrawn: Callable[[np.ndarray], np.ndarray] | None = None  # `of_draws`, for a score that is no mean

    def of_draws(self, times: np.ndarray) -> np.ndarray | None:
        """The value [draws] if each image counted so many `times` [draws, images]. None if unknown."""
        if self.is_a_mean and self.per_image is not None:
            return weighted_mean(
                self.per_image, times if self.weights is None else times * np.asarray(self.weights)
            )
        return self.redrawn(times) if self.redrawn else None

    @classmethod
    def mean(
        cls, per_image: Numbers, weights: Numbers | None = None, lower_is_better: bool = False
    ) -> "Score":
        return cls(
            float(weighted_mean(per_image, weights)), per_image, weights, lower_is_better, is_a_mean=True
        )


Scores = Mapping[str, Score]


class Metric(Protocol):
    """A class that is made with no arguments.

    It may also have `prepare(images)`, which is called before any work with all that it will be asked about.
    """

    name: str
    needs: set[str]  # of NEEDS, checked before any work

    def __call__(self, captions: Sequence[str], images: Sequence[ScoredImage]) -> Scores:
        """`images` has an entry for each caption. In a reward, an image comes once for each sample."""


def weighted_mean(values: Numbers, weights: Numbers | None = None) -> np.ndarray:
    """Over the last axis. It is 0 where all the weights are."""
    if weights is None:
        return np.mean(values, axis=-1)
    total = np.sum(weights, axis=-1)
    return np.sum(np.multiply(values, weights), axis=-1) / np.where(total > 0, total, 1)
