"""How varied a model's captions are (CompCap, Table 2)."""

from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from captionplan.data.vocabulary import SPECIALS, Vocabulary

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
