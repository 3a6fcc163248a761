"""The noun phrases and connectors that CompCap chooses from, counted on the training split."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from captionplan.data.dataset import Dataset
from captionplan.data.vocabulary import UNK
from captionplan.text.trees import MAX_PHRASE_WORDS

# The noun phrases and connectors that CompCap chooses from.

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


# Counting noun phrases and connectors on the training split.

# The paper keeps what is seen more than 50 times in COCO's training captions.
_PAPER_THRESHOLD, _PAPER_CAPTIONS = 50, 566_435


def scaled_threshold(captions: int) -> int:
    """The paper's threshold, in proportion to the corpus."""
    return round(_PAPER_THRESHOLD * captions / _PAPER_CAPTIONS)


def count_inventory(dataset: Dataset, threshold: int | None = None) -> Inventory:
    """What holds a word outside the vocabulary is left out, so that no caption has <unk> in it."""
    captions = dataset.parsed_captions("train")
    least = scaled_threshold(len(captions)) if threshold is None else threshold
    phrases: Counter[Words] = Counter()
    connectors: Counter[Words] = Counter()
    for own_phrases, own_connectors in _pieces(dataset, captions):
        phrases.update(phrase for phrase in own_phrases if len(phrase) <= MAX_PHRASE_WORDS)
        connectors.update(own_connectors)

    def frequent(counts: Counter[Words]) -> list[Words]:
        kept = [
            words
            for words, count in counts.items()
            if count > least and all(UNK < word < len(dataset.vocabulary) for word in words)
        ]
        return sorted(kept, key=lambda words: (-counts[words], words))

    return Inventory(frequent(phrases), frequent(connectors), least)


def rebuilt_whole(inventory: Inventory, dataset: Dataset, split: str) -> float:
    """The share of a split's captions that are made of the inventory's phrases and connectors alone."""
    rebuilt = sum(
        all(words in inventory.phrase_classes for words in phrases)
        and all(words in inventory.connector_classes for words in connectors)
        for phrases, connectors in _pieces(dataset, dataset.parsed_captions(split))
    )
    return rebuilt / sum(len(dataset.captions_of(image)) for image in dataset.split(split))


def _pieces(dataset: Dataset, captions: Sequence[int]) -> Iterator[tuple[list[Words], list[Words]]]:
    """Each caption's noun phrases and its connectors."""
    parses = dataset.check_parsed()
    for caption in captions:
        words = tuple(dataset.tokens[caption].tolist())
        yield (
            [words[start:end] for start, end in parses.phrases[caption].tolist()],
            [words[start:end] for _, start, end, _ in parses.merges[caption].tolist()],
        )
