"""Choosing several captions that say different things."""

from collections.abc import Sequence, Set


def most_different(contents: Sequence[Set[str]], count: int, most_shared: float) -> list[int]:
    """The places of up to `count` captions, which come best first, as sets of their content words.

    Each is the best that differs from all before it, or else the least like them.
    """
    chosen, nearest = list[int](), [0.0] * len(contents)
    while len(chosen) < count and min(nearest, default=1) < 1:
        place = min(range(len(contents)), key=lambda i: max(nearest[i], most_shared))
        chosen.append(place)
        nearest = [
            max(near, _shared(own, contents[place])) for near, own in zip(nearest, contents, strict=True)
        ]
    return chosen


def _shared(one: Set[str], other: Set[str]) -> float:
    return len(one & other) / len(one | other) if one or other else 1
