"""Corpus BLEU-1 to BLEU-4 (Papineni et al. 2002) as pycocoevalcap computes them."""

import numpy as np

from captionplan.metrics.corpus import Corpus
from captionplan.metrics.ngrams import ORDERS, ngrams, order_of

# pycocoevalcap adds these to every numerator and denominator.
_TINY, _SMALL = 1e-15, 1e-9


def bleu(corpus: Corpus) -> dict[str, float]:
    # Seeded by image, an n-gram's code can only match within its own image.
    grams, proposed = np.unique(
        ngrams(corpus.captions, np.arange(len(corpus.counts))).code, return_counts=True
    )
    theirs = ngrams(corpus.references, corpus.owners)
    at = np.searchsorted(grams, theirs.code)
    shared = np.append(grams, ~np.uint64(0))[at] == theirs.code
    pairs, times = np.unique(
        at[shared] * len(corpus.references) + theirs.sentence[shared], return_counts=True
    )
    allowed = np.zeros_like(proposed)
    np.maximum.at(allowed, pairs // len(corpus.references), times)

    orders = order_of(grams)
    matched = np.bincount(orders, np.minimum(proposed, allowed), ORDERS)
    precisions = (matched + _TINY) / (np.bincount(orders, proposed, ORDERS) + _SMALL)
    ratio = (len(corpus.captions.values) + _TINY) / (_closest_lengths(corpus).sum() + _SMALL)
    brevity = np.exp(min(1 - 1 / ratio, 0))
    return {f"BLEU-{n}": float(brevity * precisions[:n].prod() ** (1 / n)) for n in range(1, ORDERS + 1)}


def _closest_lengths(corpus: Corpus) -> np.ndarray:
    """Of each image's references, with ties going to the shorter."""
    lengths = corpus.references.lengths
    scale = lengths.max() + 1
    return -corpus.best(-(np.abs(lengths - corpus.captions.lengths[corpus.owners]) * scale + lengths)) % scale
