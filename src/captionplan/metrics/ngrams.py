"""Captions beside their references as arrays of word numbers, and their n-grams counted all at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from captionplan.data.ragged import Ragged

# Captions beside their references, as arrays of word numbers.

Words = Sequence[str]


class Corpus(NamedTuple):
    captions: Ragged  # one an image
    references: Ragged  # image by image
    counts: np.ndarray  # how many references each image has

    @classmethod
    def of(cls, captions: Sequence[Words], references: Sequence[Sequence[Words]]) -> Self:
        ids: dict[str, int] = {}

        def numbered(sentences: Sequence[Words]) -> Ragged:
            words = [ids.setdefault(word, len(ids)) for sentence in sentences for word in sentence]
            return Ragged.from_lengths(np.array(words, np.int32), list(map(len, sentences)))

        flat = [reference for own in references for reference in own]
        return cls(numbered(captions), numbered(flat), np.array(list(map(len, references))))

    @property
    def owners(self) -> np.ndarray:
        """Each reference's image."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def best(self, values: np.ndarray) -> np.ndarray:
        """Each image's greatest, of a value for each reference."""
        return np.maximum.reduceat(values, np.cumsum(self.counts) - self.counts)


# Counting the n-grams of many sentences at once, in arrays.

ORDERS = 4

NO_CODE = ~np.uint64(0)

_ODD = np.uint64(0x9E3779B97F4A7C15)


class NGrams(NamedTuple):
    """Every occurrence of an n-gram."""

    sentence: np.ndarray
    code: np.ndarray  # a 62-bit hash, with n - 1 in the two bits below it


def ngrams(sentences: Ragged, seeds: np.ndarray | None = None) -> NGrams:
    """Equal n-grams get equal codes, unless their sentences have different `seeds`."""
    grid = code_grid(sentences, seeds)
    sentence, fits = np.repeat(np.arange(len(sentences), dtype=np.int32), sentences.lengths), grid != NO_CODE
    return NGrams(np.broadcast_to(sentence, grid.shape)[fits], grid[fits])


def code_grid(sentences: Ragged, seeds: np.ndarray | None = None) -> np.ndarray:
    """[ORDERS, words] the code of the n-gram that starts at each word, or NO_CODE past its sentence's end."""
    count = len(sentences.values)
    words = np.zeros(count + ORDERS, np.uint64)
    words[:count] = sentences.values
    words, grid = _scramble(words + _ODD), np.empty((ORDERS, count), np.uint64)
    hashed: Any = 0 if seeds is None else _scramble(~seeds.astype(np.uint64)).repeat(sentences.lengths)
    for order, row in enumerate(grid):
        hashed = np.add(hashed * _ODD, words[order : order + count], out=row)
    grid <<= np.uint64(2)
    grid |= np.arange(ORDERS, dtype=np.uint64)[:, None]
    ends = sentences.offsets[1:]
    for back in range(1, ORDERS):
        grid[back:, ends[ends >= back] - back] = NO_CODE
    return grid


def order_of(codes: np.ndarray) -> np.ndarray:
    """n - 1 for each n-gram."""
    return (codes & np.uint64(3)).astype(np.int64)


def _scramble(x: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: a one-to-one map that spreads nearby integers far apart."""
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)
