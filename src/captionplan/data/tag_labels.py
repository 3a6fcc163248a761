"""Which words the tagger learns: the training captions' frequent nouns and adjectives."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from captionplan.text.lexicon import Lexicon, likely_adjectives, likely_nouns, singular
from captionplan.text.trees import MEASURES, POSITIONS

MOST_OBJECTS, MOST_ATTRIBUTES = 1000, 200
IMAGES_A_USE = 300  # a word needs to be used for one training image in this many
MOST_USES_NEEDED = 20
FEW_IMAGES = 20  # below this one use will do, and from it two

Captions = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Wanted:
    """Known words for each sort of label, beside those that are guessed. None leaves that sort alone."""

    objects: list[str] | None
    attributes: list[str] | None


def choose_labels(images: Sequence[Captions], wanted: Wanted) -> tuple[list[str], list[str], list[list[int]]]:
    """The objects, the attributes, and for each image the labels that its captions use, numbered as one."""
    captions = [caption for own in images for caption in own]
    nouns = likely_nouns(captions)
    adjectives = likely_adjectives(captions, nouns) | set(wanted.attributes or ())
    known = set(map(singular, nouns - adjectives)) - MEASURES - POSITIONS | set(wanted.objects or ())
    lexicon = Lexicon(sorted(known))

    def named(caption: Sequence[str]) -> Iterator[str]:
        return (" ".join(map(singular, caption[start:end])) for start, end, _ in lexicon.mentions(caption))

    def frequent(used: list[set[str]], most: int) -> list[str]:
        counts = Counter(word for own in used for word in own)
        least = min(max(1 + (len(images) >= FEW_IMAGES), len(images) // IMAGES_A_USE), MOST_USES_NEEDED)
        return sorted((w for w in counts if counts[w] >= least), key=lambda w: (-counts[w], w))[:most]

    used_nouns = [known.intersection(name for caption in own for name in named(caption)) for own in images]
    used_adjectives = [adjectives.intersection(word for caption in own for word in caption) for own in images]
    objects = frequent(used_nouns, 0 if wanted.objects is None else MOST_OBJECTS)
    attributes = frequent(used_adjectives, 0 if wanted.attributes is None else MOST_ATTRIBUTES)
    object_ids = {word: i for i, word in enumerate(objects)}
    attribute_ids = {word: i for i, word in enumerate(attributes, start=len(objects))}
    mentioned = [
        sorted(
            [object_ids[word] for word in own_nouns if word in object_ids]
            + [attribute_ids[word] for word in own_adjectives if word in attribute_ids]
        )
        for own_nouns, own_adjectives in zip(used_nouns, used_adjectives, strict=True)
    ]
    return objects, attributes, mentioned
