"""The metrics that compare a caption's words with its references', such as BLEU and ROUGE-L."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from statistics import fmean

import numpy as np
from rapidfuzz.distance import LCSseq

from captionplan.data.ragged import Ragged
from captionplan.metrics import java
from captionplan.metrics.cider import cider_by_image
from captionplan.metrics.metric import Score, ScoredImage, Scores
from captionplan.metrics.ngrams import ORDERS, Corpus, ngrams, order_of
from captionplan.text.tokens import tokenize

# BLEU-1 to BLEU-4 (Papineni et al. 2002) as pycocoevalcap computes them.

# pycocoevalcap adds these to every numerator and denominator.
_TINY, _SMALL = 1e-15, 1e-9


def bleu_counts(corpus: Corpus) -> np.ndarray:
    """[images, 10]: the n-grams matched and proposed at each order, and the two lengths."""
    # Seeded by image, an n-gram's code can only match within its own image.
    ours = ngrams(corpus.captions, np.arange(images := len(corpus.counts)))
    grams, first, proposed = np.unique(ours.code, return_index=True, return_counts=True)
    theirs = ngrams(corpus.references, corpus.owners)
    at = np.searchsorted(grams, theirs.code)
    shared = np.append(grams, ~np.uint64(0))[at] == theirs.code
    pairs, times = np.unique(
        at[shared] * len(corpus.references) + theirs.sentence[shared], return_counts=True
    )
    allowed = np.zeros_like(proposed)
    np.maximum.at(allowed, pairs // len(corpus.references), times)

    cells = ours.sentence[first] * ORDERS + order_of(grams)
    counts = [
        np.bincount(cells, np.minimum(proposed, allowed), images * ORDERS).reshape(images, ORDERS),
        np.bincount(cells, proposed, images * ORDERS).reshape(images, ORDERS),
        corpus.captions.lengths[:, None],
        _closest_lengths(corpus)[:, None],
    ]
    return np.concatenate(counts, axis=1)


def from_counts(counts: np.ndarray) -> np.ndarray:
    """[..., 4]. A corpus's scores are those of its summed counts, not the mean of its captions'."""
    matched, proposed, length, reference_length = np.split(counts, [ORDERS, 2 * ORDERS, -1], axis=-1)
    precisions = (matched + _TINY) / (proposed + _SMALL)
    ratio = (length + _TINY) / (reference_length + _SMALL)
    brevity = np.exp(np.minimum(1 - 1 / ratio, 0))
    return brevity * precisions.cumprod(axis=-1) ** (1 / np.arange(1, ORDERS + 1))


def _closest_lengths(corpus: Corpus) -> np.ndarray:
    """Of each image's references, with ties going to the shorter."""
    lengths = corpus.references.lengths
    scale = lengths.max() + 1
    return -corpus.best(-(np.abs(lengths - corpus.captions.lengths[corpus.owners]) * scale + lengths)) % scale


# ROUGE-L (Lin 2004) as pycocoevalcap computes it.

BETA = 1.2


def rouge_by_image(corpus: Corpus) -> np.ndarray:
    captions, references = _lists(corpus.captions), _lists(corpus.references)
    pairs = zip(corpus.owners.tolist(), references, strict=True)
    common = np.array([LCSseq.similarity(captions[image], reference) for image, reference in pairs])
    precision = corpus.best(common) / corpus.captions.lengths.clip(min=1)
    recall = corpus.best(common / corpus.references.lengths.clip(min=1))
    return (1 + BETA**2) * precision * recall / np.where(precision, recall + BETA**2 * precision, 1)


def _lists(sentences: Ragged) -> list[list[int]]:
    """pycocoevalcap reads an empty sentence as one empty word, so two empty sentences match."""
    words = sentences.values.tolist()
    return [words[start:end] or [2**31] for start, end in pairwise(sentences.offsets.tolist())]


# The metrics that compare a caption's words with its references', as `Metric`s.


class _Overlap:
    name: str

    def __init__(self) -> None:
        self.needs = {"references"}


class Bleu(_Overlap):
    name = "BLEU"

    def __call__(self, captions: Sequence[str], images: Sequence[ScoredImage]) -> Scores:
        counts = bleu_counts(_corpus(captions, images))
        whole, each = from_counts(counts.sum(axis=0)), from_counts(counts)

        def redrawn(times: np.ndarray, order: int) -> np.ndarray:
            return from_counts(times @ counts)[:, order]

        return {
            f"BLEU-{n + 1}": Score(float(value), each[:, n], redrawn=partial(redrawn, order=n))
            for n, value in enumerate(whole)
        }


class RougeL(_Overlap):
    name = "ROUGE-L"

    def __call__(self, captions: Sequence[str], images: Sequence[ScoredImage]) -> Scores:
        return {self.name: Score.mean(rouge_by_image(_corpus(captions, images)))}


class Cider(_Overlap):
    name = "CIDEr-D"

    def __call__(self, captions: Sequence[str], images: Sequence[ScoredImage]) -> Scores:
        each = cider_by_image(_corpus(captions, images))
        return {self.name: Score(fmean(each), each, is_a_mean=True)}


class InJava(_Overlap):
    """Calling one raises `java.Unavailable` if Java fails."""

    is_a_mean: bool

    def __call__(self, captions: Sequence[str], images: Sequence[ScoredImage]) -> Scores:
        references = [list(map(tokenize, image.references)) for image in images]
        whole, each = java.score(self.name, list(map(tokenize, captions)), references)
        return {self.name: Score(whole, each, is_a_mean=self.is_a_mean)}


class Meteor(InJava):
    name = "METEOR"
    is_a_mean = False


class Spice(InJava):
    name = "SPICE"
    is_a_mean = True


def _corpus(captions: Sequence[str], images: Sequence[ScoredImage]) -> Corpus:
    return _tokenized(tuple(captions), tuple(tuple(image.references) for image in images))


@lru_cache(maxsize=1)  # tokenizing is most of the work, and the metrics come one after another
def _tokenized(captions: tuple[str, ...], references: tuple[tuple[str, ...], ...]) -> Corpus:
    return Corpus.of(list(map(tokenize, captions)), [list(map(tokenize, own)) for own in references])
