"""English without a parser: which words name which labels, word classes, and phrases that can move."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import simplemma

from captionplan.runtime.errors import InputError
from captionplan.text.tokens import ARTICLES, tokenize

# Which words of a caption name which labels.

SYNONYMS = Path(__file__).with_name("synonyms.txt")

# "Person" for a region labelled "man", or the reverse, is weaker evidence than the word itself.
KIN_WEIGHT = 0.5

# Their singulars mean something else: short hair, a glass of wine, a wood floor.
_ONLY_PLURAL = frozenset({"shorts", "glasses", "pants", "woods", "trunks", "steps", "rapids"})
_IRREGULAR = {"children": "child", "feet": "foot", "geese": "goose", "leaves": "leaf", "mice": "mouse"}

Name = tuple[str, ...]


class Relation(NamedTuple):
    """A line of a synonyms file."""

    head: str
    same: bool  # otherwise `others` are kinds of `head`
    others: list[str]


class Mention(NamedTuple):
    start: int
    end: int
    labels: dict[int, float]  # the labels that these words can mean, and how strongly


@cache
def singular(word: str) -> str:
    """The lemma of a plural. Verb forms are left alone: "parked" is not a park."""
    if word.endswith("men"):
        return f"{word[:-3]}man"
    if word.endswith("s") and word not in _ONLY_PLURAL and word not in _IRREGULAR:
        return simplemma.lemmatize(word, lang="en").lower()
    return _IRREGULAR.get(word, word)


def parse_relations(path: Path, lines: Iterable[tuple[int, str]]) -> Iterator[Relation]:
    for number, line in lines:
        if not (text := line.partition("#")[0].strip()):
            continue
        parts = re.split(r"([=>])", text)
        if len(parts) != 3 or not (_name(parts[0]) and _name(parts[2])):
            raise InputError(f"{path}, line {number}: write `label = synonym, ...` or `label > kind, ...`.")
        yield Relation(parts[0], parts[1] == "=", re.split(r"[,;\t]", parts[2]))


def _name(text: str) -> Name:
    return tuple(map(singular, tokenize(text)))


class Lexicon:
    def __init__(self, labels: Sequence[str], extra: Iterable[Relation] = ()) -> None:
        """A label may list synonyms between commas, as Visual Genome's do."""
        shipped = parse_relations(SYNONYMS, enumerate(SYNONYMS.read_text(encoding="utf-8").splitlines(), 1))
        same: dict[Name, set[Name]] = defaultdict(set)
        broader: dict[Name, set[Name]] = defaultdict(set)
        narrower: dict[Name, set[Name]] = defaultdict(set)
        for relation in (*shipped, *extra):
            head = _name(relation.head)
            for other in filter(None, map(_name, relation.others)):
                (same if relation.same else narrower)[head].add(other)
                (same if relation.same else broader)[other].add(head)

        self._links = same, broader, narrower
        self._meanings: dict[Name, dict[int, float]] = {name: {} for name in (*same, *broader, *narrower)}
        for label, text in enumerate(labels):
            names = _reach(set(filter(None, map(_name, text.split(",")))), same)
            for name in self._kin(names):
                self._meanings.setdefault(name, {})[label] = 1.0 if name in names else KIN_WEIGHT
        self._animate = _reach({("person",), ("animal",)}, same, narrower)
        self._longest = max(map(len, self._meanings))

    def akin(self, word: str, other: str) -> bool:
        """Whether two nouns are the same, or synonyms, or one is a kind of the other."""
        return (singular(other),) in self.kin([word])

    def kin(self, words: Sequence[str]) -> set[Name]:
        """The names, in the singular, that can mean the thing that `words` name."""
        return self._kin({tuple(map(singular, words))})

    def first_mention(self, name: Sequence[str], words: Sequence[str]) -> range | None:
        """Where `words` first have `name`, or a synonym, or a broader or narrower name."""
        kin, lemmas = self.kin(name), tuple(map(singular, words))
        spans = (range(start, end) for start in range(len(words)) for end in range(len(words), start, -1))
        return next((span for span in spans if lemmas[span.start : span.stop] in kin), None)

    def _kin(self, names: set[Name]) -> set[Name]:
        """Straight up and straight down, but never up and then down: a man is not a woman."""
        same, broader, narrower = self._links
        return _reach(names, same, broader) | _reach(names, same, narrower)

    def mentions(self, words: Sequence[str]) -> Iterator[Mention]:
        """The names in a caption, less those that their neighbours show to be verbs or modifiers."""
        lemmas = tuple(map(singular, words))
        names = list(self._names(lemmas))
        animate = [name for name in names if lemmas[name.start : name.end] in self._animate]
        starts = {name.start for name in animate}
        subjects = {name.end for name in animate if words[name.end - 1] == lemmas[name.end - 1]}
        for name in names:
            start, end = name.start, name.end
            inflected = end == start + 1 and words[start] != lemmas[start] and start not in starts
            is_verb = inflected and start in subjects  # a man faces, a dog leaves
            is_modifier = end in subjects and end in starts  # a baby elephant, a female surfer
            if not (is_verb or is_modifier):
                yield name

    def _names(self, lemmas: Name) -> Iterator[Mention]:
        """Left to right, taking the longest known name at each word."""
        start = 0
        while start < len(lemmas):
            for end in range(min(start + self._longest, len(lemmas)), start, -1):
                if (labels := self._meanings.get(lemmas[start:end])) is not None:
                    yield Mention(start, end, labels)
                    break
            start = end


def _reach(names: set[Name], *links: dict[Name, set[Name]]) -> set[Name]:
    reached, frontier = set(names), names
    while frontier:
        frontier = {other for name in frontier for link in links for other in link.get(name, ())} - reached
        reached |= frontier
    return reached


# Guesses at which words are nouns and adjectives, from their neighbours. They need no parser.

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
            if before in ARTICLES or before in _COLOURS:
                introduced[word] += 1
            if before in ARTICLES and after in _AFTER_A_PHRASE:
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
            introduced[word] += before in ARTICLES
    return {w for w, count in uses.items() if modifies[w] > count / 2 and introduced[w] >= count / 4}


# The phrase of a caption that can move to its front: "on the grass" in "a dog runs on the grass".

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
