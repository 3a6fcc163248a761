"""CIDEr-D (Vedantam et al. 2015) as pycocoevalcap computes it: the reported score and SCST's reward."""

from statistics import fmean
from typing import NamedTuple

import numpy as np

from captionplan.data.ragged import Ragged, spans
from captionplan.metrics.corpus import Corpus
from captionplan.metrics.ngrams import ORDERS, ngrams, order_of

SIGMA = 6.0


class _Counts(NamedTuple):
    """Each distinct n-gram of each sentence, sorted by sentence and then by gram."""

    codes: np.ndarray  # the distinct n-grams of all the sentences, sorted
    sentence: np.ndarray
    gram: np.ndarray  # an index into `codes`
    times: np.ndarray


def _count(sentences: Ragged) -> _Counts:
    found = ngrams(sentences)
    codes, gram = np.unique(found.code, return_inverse=True)
    pairs, count = np.unique(found.sentence.astype(np.int64) * len(codes) + gram, return_counts=True)
    sentence, gram = np.divmod(pairs, max(len(codes), 1))
    return _Counts(codes, sentence, gram, count)


def _norms(counts: _Counts, weights: np.ndarray, sentences: int) -> np.ndarray:
    """[sentences, ORDERS]"""
    cells = counts.sentence * ORDERS + order_of(counts.codes)[counts.gram]
    return np.sqrt(np.bincount(cells, weights**2, sentences * ORDERS)).reshape(sentences, ORDERS)


def _bigrams(sentences: Ragged) -> np.ndarray:
    """pycocoevalcap's length penalty counts bigrams, not words."""
    return np.maximum(sentences.lengths - 1, 0)


def _look_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray, default: float) -> np.ndarray:
    if len(keys) == 0:
        return np.full(len(wanted), default)
    at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[at] == wanted, values[at], default)


class CiderTable:
    """References as tf-idf vectors, made once. Words are integers, and document frequencies count images."""

    def __init__(self, references: Ragged, references_an_image: np.ndarray) -> None:
        self.first_reference = np.concatenate([[0], np.cumsum(references_an_image)])
        image = np.repeat(np.arange(len(references_an_image)), references_an_image)
        counts = _count(references)
        self.codes = counts.codes
        self.grams = np.arange(len(self.codes))
        self.log_images = float(np.log(len(references_an_image)))
        seen = np.sort(image[counts.sentence] * len(self.codes) + counts.gram)
        once = seen[np.diff(seen, prepend=-1) != 0]
        self.idf = self.log_images - np.log(np.bincount(once % max(len(self.codes), 1)))
        self.keys = counts.sentence * len(self.codes) + counts.gram
        self.weights = counts.times * self.idf[counts.gram]
        self.norms = _norms(counts, self.weights, len(references))
        self.bigrams = _bigrams(references)

    def score(self, captions: Ragged, images: np.ndarray) -> np.ndarray:
        """Each caption's score against the references of its image."""
        counts = _count(captions)
        gram = _look_up(self.codes, self.grams, counts.codes, -1).astype(np.int64)[counts.gram]
        weights = counts.times * _look_up(self.grams, self.idf, gram, self.log_images)

        # A pair is a caption with one of its references.
        first = self.first_reference[images]
        fan = self.first_reference[images + 1] - first
        pair_caption, pair_reference = np.repeat(np.arange(len(captions)), fan), spans(first, fan)
        known = np.flatnonzero(gram >= 0)
        owner = counts.sentence[known]
        entry, pair = np.repeat(known, fan[owner]), spans((np.cumsum(fan) - fan)[owner], fan[owner])
        theirs = _look_up(self.keys, self.weights, pair_reference[pair] * len(self.codes) + gram[entry], 0)
        cells = pair * ORDERS + order_of(self.codes[gram[entry]])
        overlap = np.bincount(cells, np.minimum(weights[entry], theirs) * theirs, len(pair_caption) * ORDERS)

        norms = _norms(counts, weights, len(captions))[pair_caption] * self.norms[pair_reference]
        similarity = (overlap.reshape(-1, ORDERS) / np.where(norms > 0, norms, 1)).mean(axis=1)
        gap = _bigrams(captions)[pair_caption] - self.bigrams[pair_reference]
        return 10 * np.bincount(pair_caption, similarity * np.exp(-(gap**2) / (2 * SIGMA**2))) / fan


def cider_d(corpus: Corpus) -> dict[str, float]:
    """Document frequencies come from the references of the images that are scored."""
    table = CiderTable(corpus.references, corpus.counts)
    return {"CIDEr-D": fmean(table.score(corpus.captions, np.arange(len(corpus.counts))))}
