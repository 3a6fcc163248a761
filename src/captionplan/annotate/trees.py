"""Constituency trees, and Penn brackets: `(NP (DT a) (NN dog))`."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

MAX_DEPTH = 200
MAX_PARSED_WORDS = 100  # a longer caption is not sent to a parser

_ESCAPES = {"(": "-LRB-", ")": "-RRB-"}
_ESCAPED_BRACKET = re.compile(r"-[lr][rsc]b-")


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
