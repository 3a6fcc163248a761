"""Captions beside their references, as arrays of word numbers."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from captionplan.data.ragged import Ragged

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
