"""CIDEr-D (Vedantam et al. 2015) as pycocoevalcap computes it: the reported score and SCST's reward.

Only the n-grams' rarity is kept between calls. Counting a batch's references again is quicker than looking
them up in a table of a whole corpus, and takes no memory.
"""

from collections.abc import Iterator
from statistics import fmean

import numpy as np

from captionplan.data.ragged import Ragged, spans
from captionplan.metrics.ngrams import NO_CODE, ORDERS, Corpus, code_grid, ngrams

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
        # The first entry stands for all of those, and the last ends every search.
        self.codes = np.concatenate([np.zeros(1, np.uint64), codes[firsts], [NO_CODE]])
        self.weights = self.rarest - np.log(np.pad(np.diff(firsts, append=len(codes)), 1) + 1)
        # The codes are spread evenly, so their top bits say where to start looking.
        bits = len(self.codes).bit_length() + 1
        self._shift = np.uint64(64 - bits)
        sizes = np.bincount((self.codes >> self._shift).view(np.int64), minlength=2**bits)
        self._starts = sizes.cumsum() - sizes

    def of(self, codes: np.ndarray, ignored: np.uint64 = np.uint64(0)) -> np.ndarray:  # noqa: B008
        """The `ignored` low bits of `codes` are 0, and may be anything in the table."""
        at = self._starts.take((codes >> self._shift).view(np.int64))
        behind = np.flatnonzero(self.codes.take(at) < codes)
        at[behind] = np.searchsorted(self.codes, codes.take(behind))
        at *= self.codes.take(at) ^ codes <= ignored
        return self.weights.take(at)


def similarities(rarity: Rarity, corpus: Corpus) -> np.ndarray:
    """Each caption's score. The corpus may have several captions an image, the same number for each."""
    captions, references, counts = corpus
    lengths = np.concatenate([references.lengths, captions.lengths])
    both = Ragged.from_lengths(np.concatenate([references.values, captions.values]), lengths)
    owners = np.concatenate([corpus.owners, np.arange(len(counts)).repeat(len(captions) // len(counts))])
    by_image = owners.argsort(kind="stable")  # each image's references, and then its captions

    # An entry is an n-gram in a sentence. Its cell, for that sentence and n, takes the low bits of its code,
    # so that one sort orders them by n-gram and then by sentence.
    low = np.uint64(2 ** (len(lengths) * ORDERS).bit_length() - 1)
    keys, place = code_grid(both), (by_image.argsort() * ORDERS).view(np.uint64)
    keys &= ~low | np.uint64(ORDERS - 1)
    keys |= place.repeat(lengths)
    keys = keys.ravel()
    keys.sort()
    keys = keys[: np.searchsorted(keys, ~low)]
    firsts = np.flatnonzero(np.append(_changes(keys), True))
    keys, times = keys.take(firsts[:-1]), np.diff(firsts)
    code, cell = keys & ~low, (keys & low).view(np.int64)
    weight = times * rarity.of(code, low)
    norms = np.sqrt(np.bincount(cell, weight * weight, len(lengths) * ORDERS))
    unit = 1 / np.where(norms > 0, norms, 1)

    # So a caption's entry comes straight after the equal ones of its references.
    image, is_caption = owners[by_image].repeat(ORDERS), (by_image >= len(references)).repeat(ORDERS)
    written = is_caption.take(cell)
    new_run = _changes(code) | _changes(image.take(cell))
    starts, ours = np.flatnonzero(new_run), np.flatnonzero(written)
    start = starts.take(new_run.cumsum(dtype=np.int32).take(ours) - 1)
    first_written = _changes(start)
    matches = (ours - start)[first_written].take(first_written.cumsum(dtype=np.int32) - 1)
    pairs = np.arange(len(ours)).repeat(matches)
    ours, theirs = ours.take(pairs), (start + matches - matches.cumsum()).take(pairs) + np.arange(len(pairs))

    our_cell, their_cell, their_weight = cell.take(ours), cell.take(theirs), weight.take(theirs)
    cosine = np.minimum(weight.take(ours), their_weight) * their_weight * unit.take(their_cell)
    bigrams = np.maximum(lengths[by_image] - 1, 0).repeat(ORDERS)  # which pycocoevalcap's penalty counts
    penalties = np.exp(np.arange(bigrams.max(initial=0) + 1) ** 2 / (-2 * SIGMA**2))
    cosine *= penalties.take(abs(bigrams.take(our_cell) - bigrams.take(their_cell)))
    totals = (np.bincount(our_cell, cosine, len(unit)) * unit).reshape(-1, ORDERS).sum(axis=1)
    return (10 / ORDERS * totals / counts[image[::ORDERS]])[is_caption[::ORDERS]]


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
