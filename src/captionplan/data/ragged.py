"""Rows of different lengths, kept as two flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Ragged:
    values: np.ndarray
    offsets: np.ndarray  # row i is values[offsets[i] : offsets[i + 1]]

    @classmethod
    def of(cls, rows: Sequence[Sequence[Any]], width: int | None = None) -> Self:
        """Rows of integers or, with a `width`, of tuples of that many."""
        values = np.fromiter(chain.from_iterable(rows), np.int32 if width is None else (np.int32, width))
        return cls.from_lengths(values, [len(row) for row in rows])

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: Sequence[int] | np.ndarray) -> Self:
        return cls(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def take(self, rows: np.ndarray) -> Self:
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        return self.from_lengths(self.values[spans(self.offsets[rows], lengths)], lengths)


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """range(start, start + length) for every pair, end to end."""
    before = np.cumsum(lengths) - lengths
    return np.repeat(starts - before, lengths) + np.arange(lengths.sum())
