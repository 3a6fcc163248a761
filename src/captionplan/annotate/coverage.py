"""How much of the captions the oracle plans cover, and what they miss."""

from collections import Counter
from collections.abc import Sequence

from captionplan.annotate.lexicon import singular
from captionplan.annotate.oracle import Step
from captionplan.data.dataset import Coverage

NOUNS_LISTED = 20

_ARTICLES = frozenset({"a", "an", "the"})
_AFTER_A_PHRASE = frozenset({"", "in", "on", "at", "with", "is", "are", "near", "by", "while"})
_COLOURS = frozenset({"black", "white", "red", "blue", "green", "brown", "yellow", "pink", "orange"})


def measure_coverage(captions: Sequence[Sequence[str]], plans: Sequence[Sequence[Step]]) -> Coverage:
    nouns = _likely_nouns(captions)
    unmatched: Counter[str] = Counter()
    for words, plan in zip(captions, plans, strict=True):
        matched = {i for step in plan for i in range(step.mention.start, step.mention.end)}
        unmatched.update(singular(w) for i, w in enumerate(words) if w in nouns and i not in matched)
    return Coverage(
        one_mention=sum(len(plan) >= 1 for plan in plans) / len(plans),
        two_mentions=sum(len(plan) >= 2 for plan in plans) / len(plans),
        mean_mentions=sum(map(len, plans)) / len(plans),
        unmatched_nouns=dict(unmatched.most_common(NOUNS_LISTED)),
    )


def _likely_nouns(captions: Sequence[Sequence[str]]) -> set[str]:
    """A guess that needs no tagger: words that often follow an article or a colour, and can end a phrase."""
    uses: Counter[str] = Counter()
    introduced: Counter[str] = Counter()
    heads = set()
    for words in captions:
        uses.update(words)
        for before, word, after in zip(words, words[1:], [*words[2:], ""], strict=False):
            if before in _ARTICLES or before in _COLOURS:
                introduced[word] += 1
            if before in _ARTICLES and after in _AFTER_A_PHRASE:
                heads.add(word)
    return {word for word in heads if introduced[word] >= uses[word] / 4} - _COLOURS - {"other"}
