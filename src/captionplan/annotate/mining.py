"""From a caption's tree to its noun phrases, and the merges that rebuild it from them.

A tree's words need not be split as ours are: the two are lined up by their letters.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from captionplan.annotate.trees import Tree, Word, leaves, letters
from captionplan.data.parses import Merge, Parse, Span

MAX_PHRASE_WORDS = 5  # in the inventory. A longer noun phrase is still merged

# Before "of", these nouns name nothing by themselves, and as phrases they get joined to anything: "a group of
# a fire". A measure becomes part of the next noun phrase, and a position part of the connector.
MEASURES = frozenset(
    {"group", "bunch", "couple", "pair", "crowd", "lot", "lots", "body", "pile", "piece", "set"}
)
POSITIONS = frozenset({"front", "top", "side", "edge", "middle", "back", "end", "bottom"})
# A constituent that ends in one of these is a parser's slip. The words go to the next connector.
_NEVER_LAST = frozenset({"and", "or", "but", "while", "as", "a", "an", "the"})


def mine(tree: Tree | None, words: Sequence[str]) -> Parse:
    """Empty if there is no tree, or it is of other words, or it has no noun phrase."""
    if tree is None or tree_letters(tree) != "".join(map(letters, words)):
        return Parse([], [])
    miner = _Miner(words)
    if (whole := miner.fold(tree)) is not None:
        whole = miner.extend(whole, len(words))
        if whole.start > 0:
            miner.join(Span(0, 0), whole)
    return miner.parse


def tree_letters(tree: Tree) -> str:
    return "".join(letters(word.text) for word in leaves(tree) if word.tag != "-NONE-")  # not a trace


class _Miner:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        self.ends = list(accumulate(len(letters(word)) for word in words))  # in letters
        self.read = 0  # the letters of the leaves so far
        self.parse = Parse([], [])
        self.measures: dict[int, int] = {}  # from just after "a group of" to its start

    @property
    def position(self) -> int:
        """How many of our words those leaves complete. A word that is split belongs to its last piece."""
        if self.read == 0:
            return 0
        word = bisect_left(self.ends, self.read)
        return word + (self.ends[word] == self.read)

    def fold(self, node: Tree | Word) -> Span | None:
        """The phrase that `node` ends as, if it has any. Words before it pass up into a connector."""
        if isinstance(node, Word):
            self.read += 0 if node.tag == "-NONE-" else len(letters(node.text))
            return None
        start, phrases, merges = self.position, len(self.parse.phrases), len(self.parse.merges)
        folded = None
        for child in node.children:
            if (phrase := self.fold(child)) is not None:
                folded = phrase if folded is None else self.join(folded, phrase)
        end = self.position
        while start < end and not letters(self.words[start]):  # a bracket or a symbol
            start += 1
        if _ends_in_a_noun(node) and start < end and (folded is None or end - start <= MAX_PHRASE_WORDS):
            del self.parse.phrases[phrases:], self.parse.merges[merges:]
            return self.noun_phrase(start, end)
        if folded is None or self.words[end - 1] in _NEVER_LAST:
            return folded
        return self.extend(folded, end)

    def noun_phrase(self, start: int, end: int) -> Span | None:
        taken = max([0, *(spans[-1].end for spans in self.parse if spans)])
        if self.measures.get(start, -1) >= taken:
            start = self.measures[start]
        if "of" in self.words[end : end + 1] and (head := self.words[end - 1]) in MEASURES | POSITIONS:
            if head in MEASURES:
                self.measures[end + 1] = start
            return None
        self.parse.phrases.append(Span(start, end))
        return Span(start, end)

    def join(self, left: Span, right: Span) -> Span:
        self.parse.merges.append(Merge(*left, *right))
        return Span(left.start, right.end)

    def extend(self, phrase: Span, end: int) -> Span:
        return self.join(phrase, Span(end, end)) if phrase.end < end else phrase


def _ends_in_a_noun(node: Tree) -> bool:
    for child in reversed(node.children):
        if isinstance(child, Tree) or letters(child.text):
            return isinstance(child, Word) and child.tag.startswith("NN")
    return False
