"""Figures that need no references: how varied captions are, and how often they stop mid-phrase."""

from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist
from torch import Tensor
from torchmetrics import Metric

from captionplan.data.vocabulary import SPECIALS, Vocabulary

# How varied a model's captions are (CompCap, Table 2).

MOST_COMPARED = 5000  # captions, evenly spaced: the pairs grow as the square

Caption = Sequence[str]


def diversity(
    captions: Sequence[Sequence[Caption]], training: Iterable[Caption], vocabulary: Vocabulary
) -> dict[str, float]:
    """`captions` holds each image's, best first. A distance is left out where there is no pair to measure."""
    best = [tuple(own[0]) for own in captions]
    unseen = set(best).difference(map(tuple, training))
    known = set(vocabulary.words) - set(SPECIALS)
    measures = {
        "novel": sum(caption in unseen for caption in best) / len(best),
        "unique": len(set(best)) / len(best),
        "vocabulary_usage": len(known.intersection(word for caption in best for word in caption))
        / len(known),
    }
    if len(best) > 1:
        measures["dataset_distance"] = _mean_distance(best[:: -(-len(best) // MOST_COMPARED)])
    if several := [own for own in captions if len(own) > 1]:
        measures["image_distance"] = fmean(map(_mean_distance, several))
    return measures


def _mean_distance(captions: Sequence[Caption]) -> float:
    """The edit distance in words, not normalised, over all pairs."""
    distances = cdist(captions, captions, scorer=Levenshtein.distance, dtype=np.int16)
    return float(distances.sum(dtype=np.int64)) / (len(captions) * (len(captions) - 1))


# How often captions stop mid-phrase, as in "a dog with a". SCST can learn to, since CIDEr-D rewards it.

DANGLING = frozenset(
    "a an the this his her its their and or is are while "  # noqa: SIM905
    "with in on of at to for from by into onto near".split()
)


class BadEndings(Metric):
    higher_is_better = False
    full_state_update = False

    bad: Tensor
    captions: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("bad", torch.tensor(0), dist_reduce_fx="sum")
        self.add_state("captions", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, captions: Sequence[Sequence[str]]) -> None:
        self.bad += sum(not words or words[-1] in DANGLING for words in captions)
        self.captions += len(captions)

    def compute(self) -> Tensor:
        return self.bad.double() / self.captions
