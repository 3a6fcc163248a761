"""Guesses at which words are nouns and adjectives, from their neighbours. They need no parser."""

from collections import Counter
from collections.abc import Sequence

_ARTICLES = frozenset({"a", "an", "the"})
_AFTER_A_PHRASE = frozenset({"", "in", "on", "at", "with", "is", "are", "near", "by", "while"})
_COLOURS = frozenset({"black", "white", "red", "blue", "green", "brown", "yellow", "pink", "orange"})


def likely_nouns(captions: Sequence[Sequence[str]]) -> set[str]:
    """Words that often follow an article or a colour, and can end a phrase."""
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


def likely_adjectives(captions: Sequence[Sequence[str]], nouns: set[str]) -> set[str]:
    """Words that follow an article and, more often than not, come before one of `nouns`."""
    uses: Counter[str] = Counter()
    modifies: Counter[str] = Counter()
    introduced: Counter[str] = Counter()
    for words in captions:
        for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
            uses[word] += 1
            modifies[word] += after in nouns
            introduced[word] += before in _ARTICLES
    return {w for w, count in uses.items() if modifies[w] > count / 2 and introduced[w] >= count / 4}
