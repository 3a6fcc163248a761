"""Constituency trees: Penn brackets, files of them, and the noun phrases and merges that a tree holds."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from captionplan.runtime.errors import InputError
from captionplan.text.files import MAX_LINE, MAX_TITLE_LINES, lines, note_title, trimmed

# Constituency trees, and Penn brackets: `(NP (DT a) (NN dog))`.

MAX_DEPTH = 200
MAX_PARSED_WORDS = 100  # a longer caption is not sent to a parser

_ESCAPES = {"(": "-LRB-", ")": "-RRB-"}
_ESCAPED_BRACKET = re.compile(r"-[lr][rsc]b-")


class Span(NamedTuple):
    start: int
    end: int


class Merge(NamedTuple):
    """Two phrases and the connector between them. At an edge, the left or the right phrase is empty."""

    start: int
    connector_start: int
    connector_end: int
    end: int


class Parse(NamedTuple):
    """Both lists are empty for a caption with no usable tree."""

    phrases: list[Span]  # left to right
    merges: list[Merge]  # each after those that make its two phrases


class Word(NamedTuple):
    tag: str
    text: str


class Tree(NamedTuple):
    label: str
    children: "list[Tree | Word]"


def leaves(node: Tree | Word) -> Iterator[Word]:
    waiting = [node]
    while waiting:
        node = waiting.pop()
        if isinstance(node, Word):
            yield node
        else:
            waiting += reversed(node.children)


def letters(text: str) -> str:
    """What is left of some words whoever split them: their letters and digits, in lower case."""
    return "".join(filter(str.isalnum, _ESCAPED_BRACKET.sub("", unicodedata.normalize("NFC", text).lower())))


def to_brackets(node: Tree | Word) -> str:
    if isinstance(node, Word):
        return f"({_escaped(node.tag)} {_escaped(node.text)})"
    return f"({node.label} {' '.join(map(to_brackets, node.children))})"


def from_brackets(text: str) -> Tree:
    """One tree. A ValueError says what is wrong with it."""
    outside = Tree("", [])
    open_nodes: list[tuple[Tree, list[str]]] = [(outside, [])]
    for token in re.findall(r"\(\s*[^\s()]*|\)|[^\s()]+", text):
        if token[0] == "(":
            if len(open_nodes) > MAX_DEPTH:
                raise ValueError(f"it is nested over {MAX_DEPTH} deep")
            open_nodes.append((Tree(token[1:].strip(), []), []))
        elif len(open_nodes) == 1:
            raise ValueError("it closes a bracket too many" if token == ")" else f"{token!r} is outside it")
        elif token == ")":
            node = _closed(*open_nodes.pop())
            open_nodes[-1][0].children.append(node)
        else:
            open_nodes[-1][1].append(token)
    if len(open_nodes) > 1:
        raise ValueError("a bracket is not closed")
    if len(outside.children) != 1:
        raise ValueError(f"there are {len(outside.children)} trees where one should be")
    (root,) = outside.children
    return root if isinstance(root, Tree) else Tree("ROOT", [root])


def _closed(node: Tree, words: list[str]) -> Tree | Word:
    if words and node.children:
        raise ValueError(f"the word {words[0]!r} has no tag")
    if not (words or node.children):
        raise ValueError(f"({node.label}) is empty")
    if node.children:
        return node if node.label else Tree("ROOT", node.children)
    return Word(node.label, " ".join(words))


def _escaped(text: str) -> str:
    return text.translate(str.maketrans(_ESCAPES))


# From a caption's tree to its noun phrases, and the merges that rebuild it from them.
# A tree's words need not be split as ours are: the two are lined up by their letters.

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


# A file of trees in Penn brackets, one a line or indented over several, perhaps beside other columns.

# A tree opens a cell with "(LABEL (" or "( (", which the brackets in a title or a caption do not.
_OPENING = re.compile(r'(?:^|[\t,;|]|^\S+ ) *+(?P<quote>")?(?P<tree>\(\s*+[^\s()]*+\s*+(?:\(|$))')
_MEANT_AS_A_TREE = re.compile(r"^\([A-Z]+\s|\)\)")
_FAILED_PARSE = re.compile(r"(?:^|[\t,;|]) *+\((?:\(\))?\)(?:$|[\t,;|])")
_NEXT_CELL = re.compile(r'"? *+(?:$|[\t,;|](?!.*\)\)))')
_EXAMPLE = "(NP (DT a) (NN dog))"


def read_trees(path: Path) -> Iterator[Tree]:
    """A table's row with an empty cell, and a parser's `(())` for a failure, give no tree."""
    count, is_table = 0, False
    for seen, (number, text) in enumerate(_entries(path)):
        if _FAILED_PARSE.search(text):
            continue
        if opening := _OPENING.search(text):
            cell = _cell(text[opening.start("tree") :])
            count, is_table = count + 1, len(cell) + 2 < len(text)
            try:
                yield from_brackets(cell.replace('""', '"') if opening["quote"] else cell)
            except ValueError as error:
                raise InputError(
                    f"{path}, line {number}: {error}. Correct the tree, or remove it."
                ) from error
        elif _MEANT_AS_A_TREE.search(text) or not (is_table or (count == 0 and seen < MAX_TITLE_LINES)):
            raise InputError(f"{path}, line {number}: expected a tree like {_EXAMPLE}, not {text[:60]!r}.")
        elif count == 0:
            note_title(path, number, text)
    if count == 0:
        raise InputError(f"{path} has no trees. Each line should be like {_EXAMPLE}.")


def _cell(text: str) -> str:
    """The tree that `text` starts with, less any later columns. Anything else stays, to be refused."""
    depth = 0
    for bracket in re.finditer(r"[()]", text):
        depth += 1 if bracket[0] == "(" else -1
        if depth == 0:
            return text[: bracket.end()] if _NEXT_CELL.match(text, bracket.end()) else text
    return text


def _entries(path: Path) -> Iterator[tuple[int, str]]:
    """Lines, with an indented one joined to the tree that is still open above it."""
    first, entry, depth = 0, "", 0
    for number, line in lines(path):
        if not (text := trimmed(line)):
            continue
        if depth > 0 and line[0] in " \t)":
            entry += f" {text}"
            if len(entry) > MAX_LINE:
                raise InputError(f"{path}, line {first}: the tree is over {MAX_LINE:,} characters.")
        else:
            if entry:
                yield first, entry
            first, entry, depth = number, text, 0
        depth += text.count("(") - text.count(")")
    if entry:
        yield first, entry
