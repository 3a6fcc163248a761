"""The plans that can be given from an image's references."""

from collections.abc import Collection

from captionplan.annotate.lexicon import Lexicon
from captionplan.data.tokenizer import tokenize
from captionplan.methods.steps import PlanStep


def reference_words(references: list[str], functional: Collection[str], most: int) -> list[PlanStep]:
    """The first reference's content words."""
    words = dict.fromkeys(tokenize(references[0]))
    return [PlanStep(word) for word in words if word[0].isalpha() and word not in functional][:most]


def typed_pair(references: list[str], lexicon: Lexicon) -> list[PlanStep]:
    """The first two different things of the first reference that names two, or else nothing."""
    for words in map(tokenize, references):
        names = [words[start:end] for start, end, _ in lexicon.mentions(words)]
        for other in names[1:]:
            if not lexicon.first_mention(names[0], other):
                return [PlanStep(" ".join(name)) for name in (names[0], other)]
    return []
