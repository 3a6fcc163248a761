"""How much of the captions the oracle plans cover, and what they miss."""

from collections import Counter
from collections.abc import Sequence

from captionplan.annotate.lexicon import singular
from captionplan.annotate.oracle import Step
from captionplan.data.dataset import Coverage

NOUNS_LISTED = 20

_ARTICLES = frozenset({"a", "an", "the"})
_AFTER_A_PHRASE = frozenset({"", "in", "on", "at", "with", "is", "are", "near", "by", "while"})
_NOT_NOUNS = frozenset(
    {"other", "black", "white", "red", "blue", "green", "brown", "yellow", "pink", "orange"}
)


def measure_coverage(captions: Sequence[Sequence[str]], plans: Sequence[Sequence[Step]]) -> Coverage:
    nouns = _likely_nouns(captions)
    unmatched: Counter[str] = Counter()
    for words, plan in zip(captions, plans, strict=True):
        matched = {i for step in plan for i in range(step.mention.start, step.mention.end)}
        unmatched.update(
            noun for i, noun in enumerate(map(singular, words)) if noun in nouns and i not in matched
        )
    return Coverage(
        one_mention=sum(len(plan) >= 1 for plan in plans) / len(plans),
        two_mentions=sum(len(plan) >= 2 for plan in plans) / len(plans),
        mean_mentions=sum(map(len, plans)) / len(plans),
        unmatched_nouns=dict(unmatched.most_common(NOUNS_LISTED)),
    )


def _likely_nouns(captions: Sequence[Sequence[str]]) -> set[str]:
    """Words that at times make a whole phrase with an article, as in "a ball in". It needs no tagger."""
    uses: Counter[str] = Counter()
    alone: Counter[str] = Counter()
    for words in captions:
        uses.update(words)
        triples = zip(words, words[1:], [*words[2:], ""], strict=False)
        alone.update(
            word for before, word, after in triples if before in _ARTICLES and after in _AFTER_A_PHRASE
        )
    return {singular(word) for word, count in alone.items() if count >= uses[word] / 200} - _NOT_NOUNS
