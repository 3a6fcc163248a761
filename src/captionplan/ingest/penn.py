"""A file of trees in Penn brackets, one a line or indented over several, perhaps beside other columns."""

import re
from collections.abc import Iterator
from pathlib import Path

from captionplan.annotate.trees import Tree, from_brackets
from captionplan.errors import InputError
from captionplan.ingest.text import MAX_LINE, MAX_TITLE_LINES, lines, note_title, trimmed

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
