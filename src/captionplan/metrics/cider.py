"""CIDEr-D (Vedantam et al. 2015) as pycocoevalcap computes it: the reported score and SCST's reward.

Only the n-grams' rarity is kept between calls. Counting a batch's references again is quicker than looking
them up in a table of a whole corpus, and takes no memory.
"""

from collections.abc import Iterator
from statistics import fmean

import numpy as np

from captionplan.data.ragged import Ragged, spans
from captionplan.metrics.corpus import Corpus
from captionplan.metrics.ngrams import ORDERS, ngrams, order_of

SIGMA = 6.0
IMAGES_A_PASS = 500


class Rarity:
    """Inverse document frequencies, where a document is all of one image's references."""

    def __init__(self, references: Ragged, counts: np.ndarray) -> None:
        seen = []
        for images, own in _passes(references, counts):
            order = (by_image := ngrams(own, np.repeat(images, counts[images])).code).argsort()
            seen.append(ngrams(own).code[order[_changes(by_image[order])]])
        (codes := np.concatenate(seen)).sort()
        # An n-gram that one image has weighs the same as one that none has, and most are such.
        codes = codes[1:][codes[1:] == codes[:-1]]
        firsts = np.flatnonzero(_changes(codes))
        self.rarest = float(np.log(len(counts)))
        self.codes = np.append(codes[firsts], ~np.uint64(0))
        self.weights = self.rarest - np.log(np.append(np.diff(firsts, append=len(codes)), 0) + 1)

    def of(self, codes: np.ndarray) -> np.ndarray:
        at = np.searchsorted(self.codes, codes)
        return np.where(self.codes[at] == codes, self.weights[at], self.rarest)


def similarities(rarity: Rarity, corpus: Corpus) -> np.ndarray:
    """Each caption's score. The corpus may have several captions an image, the same number for each."""
    captions, references, counts = corpus
    lengths = np.concatenate([references.lengths, captions.lengths])
    both = Ragged.from_lengths(np.concatenate([references.values, captions.values]), lengths)
    owners = np.concatenate([corpus.owners, np.arange(len(counts)).repeat(len(captions) // len(counts))])
    by_image = owners.argsort(kind="stable")  # each image's references, and then its captions
    image, is_caption, sentences = owners[by_image], by_image >= len(references), both.take(by_image)

    # An entry is an n-gram in a sentence. They are sorted by n-gram and then by sentence.
    found = ngrams(sentences)
    low = np.uint64(2 ** len(found.code).bit_length() - 1)  # sorting with the position in these is quickest
    positions = (np.sort(found.code & ~low | np.arange(len(found.code), dtype=np.uint64)) & low).view(
        np.int64
    )
    code, sentence = found.code[positions], found.sentence[positions].astype(np.int64)
    firsts = np.flatnonzero(_changes(code) | _changes(sentence))
    code, sentence, times = code[firsts], sentence[firsts], np.diff(firsts, append=len(code))
    new_gram = _changes(code)
    weight = times * rarity.of(code[new_gram])[np.cumsum(new_gram) - 1]
    cell = sentence * ORDERS + order_of(code)
    norms = np.sqrt(np.bincount(cell, weight**2, len(sentences) * ORDERS))
    unit = 1 / np.where(norms > 0, norms, 1)

    # So a caption's entry comes straight after the equal ones of its references.
    written, start = np.flatnonzero(is_caption[sentence]), np.arange(len(code))
    start = np.maximum.accumulate(start * (new_gram | _changes(image[sentence])))[written]
    earlier = np.concatenate([[0], np.cumsum(~is_caption[sentence])])
    matches = earlier[written] - earlier[start]
    ours, theirs = written.repeat(matches), spans(start, matches)

    cosine = np.minimum(weight[ours], weight[theirs]) * weight[theirs] * unit[cell[ours]] * unit[cell[theirs]]
    bigrams = np.maximum(sentences.lengths - 1, 0)[sentence]  # which pycocoevalcap's length penalty counts
    penalty = np.exp((bigrams[ours] - bigrams[theirs]) ** 2 / (-2 * SIGMA**2))
    totals = np.bincount(sentence[ours], cosine * penalty, len(sentences))
    return (10 / ORDERS * totals / counts[image])[is_caption]


def cider_d(corpus: Corpus) -> dict[str, float]:
    return {"CIDEr-D": fmean(cider_by_image(corpus))}


def cider_by_image(corpus: Corpus) -> np.ndarray:
    """Document frequencies come from the references of the images that are scored."""
    rarity = Rarity(corpus.references, corpus.counts)
    scores = [
        similarities(rarity, Corpus(corpus.captions.take(images), own, corpus.counts[images]))
        for images, own in _passes(corpus.references, corpus.counts)
    ]
    return np.concatenate(scores)


def _passes(references: Ragged, counts: np.ndarray) -> Iterator[tuple[np.ndarray, Ragged]]:
    """A few images at a time, with their references."""
    before = np.cumsum(counts) - counts
    for images in np.array_split(np.arange(len(counts)), -(-len(counts) // IMAGES_A_PASS)):
        yield images, references.take(spans(before[images], counts[images]))


def _changes(values: np.ndarray) -> np.ndarray:
    """True where a run of equal values starts."""
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts
