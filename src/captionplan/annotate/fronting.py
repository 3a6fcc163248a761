"""The phrase of a caption that can move to its front: "on the grass" in "a dog runs on the grass"."""

from collections.abc import Sequence
from typing import NamedTuple

_OPENERS = frozenset(
    {
        "in", "on", "at", "with", "near", "by", "beside", "behind", "next", "under", "over", "through",
        "across", "along", "around", "into", "inside", "outside", "against", "atop",
    }
)  # fmt: skip
_BREAKS = frozenset({"and", "while", "as", "is", "are", "that", "who"})
MAX_WORDS = 6


class Movable(NamedTuple):
    """All zeros where nothing can move."""

    start: int = 0
    end: int = 0
    step: int = 0  # of the plan, whose region the phrase names


def movable(words: Sequence[str], mentions: Sequence[int]) -> Movable:
    """A phrase that opens with a preposition, names one planned thing after the first, and ends either the
    caption or its subject. `mentions` are the places of the plan's words.
    """
    for step in range(len(mentions) - 1, 0, -1):
        end = mentions[step] + 1
        if end < len(words) and words[end] not in ("is", "are"):
            continue
        for start in range(end - 2, max(mentions[step - 1], end - MAX_WORDS - 1), -1):
            if words[start] in _BREAKS:
                break
            if words[start] in _OPENERS and words[start - 1] not in _BREAKS:
                return Movable(start, end, step)
    return Movable()
