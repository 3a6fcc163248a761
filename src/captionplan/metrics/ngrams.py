"""Counting the n-grams of many sentences at once, in arrays."""

from typing import NamedTuple

import numpy as np

from captionplan.data.ragged import Ragged

ORDERS = 4


class NGrams(NamedTuple):
    """Every occurrence of an n-gram."""

    sentence: np.ndarray
    code: np.ndarray  # a 62-bit hash, with n - 1 in the two bits below it


def ngrams(sentences: Ragged, seeds: np.ndarray | None = None) -> NGrams:
    """Equal n-grams get equal codes, unless their sentences have different `seeds`."""
    words = sentences.values.astype(np.uint64)
    sentence = np.repeat(np.arange(len(sentences), dtype=np.int32), sentences.lengths)
    room = sentences.offsets[1:][sentence] - np.arange(len(words))  # words from here to the sentence's end
    hashed = np.full(len(words), 0x9E3779B97F4A7C15, np.uint64)
    if seeds is not None:
        hashed = _scramble(hashed + seeds.astype(np.uint64)[sentence])
    owners, codes = [], []
    for order in range(ORDERS):
        hashed = _scramble(hashed + np.roll(words, -order))
        fits = room > order
        owners.append(sentence[fits])
        codes.append(hashed[fits] << np.uint64(2) | np.uint64(order))
    return NGrams(np.concatenate(owners), np.concatenate(codes))


def order_of(codes: np.ndarray) -> np.ndarray:
    """n - 1 for each n-gram."""
    return (codes & np.uint64(3)).astype(np.int64)


def _scramble(x: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: a one-to-one map that spreads nearby integers far apart."""
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)
