"""Counting the n-grams of many sentences at once, in arrays."""

from typing import NamedTuple

import numpy as np

from captionplan.data.ragged import Ragged

ORDERS = 4

_ODD = np.uint64(0x9E3779B97F4A7C15)


class NGrams(NamedTuple):
    """Every occurrence of an n-gram."""

    sentence: np.ndarray
    code: np.ndarray  # a 62-bit hash, with n - 1 in the two bits below it


def ngrams(sentences: Ragged, seeds: np.ndarray | None = None) -> NGrams:
    """Equal n-grams get equal codes, unless their sentences have different `seeds`."""
    count = len(sentences.values)
    words = _scramble(np.append(sentences.values, [0] * ORDERS).astype(np.uint64) + _ODD)
    sentence = np.repeat(np.arange(len(sentences), dtype=np.int32), sentences.lengths)
    room = sentences.offsets[1:][sentence] - np.arange(count)  # words from here to the sentence's end
    hashed = np.zeros(count, np.uint64) if seeds is None else _scramble(~seeds.astype(np.uint64))[sentence]
    owners, codes = [], []
    for order in range(ORDERS):
        hashed = hashed * _ODD + words[order : order + count]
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
