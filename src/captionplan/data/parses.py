"""What a dataset keeps of its captions' trees: noun phrases and merges, as positions in each caption."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from captionplan.data.ragged import Ragged


class Span(NamedTuple):
    start: int
    end: int


class Merge(NamedTuple):
    """Two phrases and the connector between them. At an edge, the left or the right phrase is empty."""

    start: int
    connector_start: int
    connector_end: int
    end: int


class Parse(NamedTuple):
    """Both lists are empty for a caption with no usable tree."""

    phrases: list[Span]  # left to right
    merges: list[Merge]  # each after those that make its two phrases


@dataclass(frozen=True)
class Parses:
    """A row for each caption."""

    parser: str
    phrases: Ragged
    merges: Ragged

    @classmethod
    def of(cls, parser: str, parses: Iterable[Parse]) -> Self:
        phrases, merges = zip(*parses, strict=True)
        return cls(parser, Ragged.of(phrases, len(Span._fields)), Ragged.of(merges, len(Merge._fields)))

    def __getitem__(self, caption: int) -> Parse:
        return Parse(
            list(map(Span._make, self.phrases[caption].tolist())),
            list(map(Merge._make, self.merges[caption].tolist())),
        )

    @property
    def usable(self) -> np.ndarray:
        """For each caption, whether it has a tree with a noun phrase in it."""
        return self.phrases.lengths > 0

    @property
    def fingerprint(self) -> str:
        arrays = (*vars(self.phrases).values(), *vars(self.merges).values())
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]
