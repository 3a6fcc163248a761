"""The noun phrases and connectors that CompCap chooses from."""

from dataclasses import dataclass
from functools import cached_property

Words = tuple[int, ...]

NO_CLASS = -1


@dataclass(frozen=True)
class Inventory:
    """Word ids, the commonest entry first. The empty connector is an entry like any other."""

    phrases: list[Words]
    connectors: list[Words]
    threshold: int  # each was seen more often than this in training

    @cached_property
    def phrase_classes(self) -> dict[Words, int]:
        return {words: i for i, words in enumerate(self.phrases)}

    @cached_property
    def connector_classes(self) -> dict[Words, int]:
        return {words: i for i, words in enumerate(self.connectors)}
