"""A file of trees in Penn brackets, one a line or indented over several, perhaps beside other columns."""

import re
from collections.abc import Iterator
from pathlib import Path

from captionplan.annotate.trees import Tree, from_brackets
from captionplan.errors import InputError
from captionplan.ingest.text import MAX_LINE, MAX_TITLE_LINES, lines, note_title

# A tree opens a cell with "(LABEL (" or "( (", which the brackets in a title or a caption do not.
_OPENING = re.compile(r'(?:^|[\t,;|]|^\S+ )\s*(?P<quote>")?(?P<tree>\(\s*(?:[^\s()]+\s*)?(?:\(|$))')
_CELL_END = re.compile(r'\)"?\s*(?:[\t,;|][^()]*)?$')


def read_trees(path: Path) -> Iterator[Tree]:
    count = 0
    for seen, (number, text) in enumerate(_entries(path)):
        if (opening := _OPENING.search(text)) is None:
            if count == 0 and seen < MAX_TITLE_LINES and "))" not in text:
                note_title(path, number, text)
                continue
            raise InputError(
                f"{path}, line {number}: expected a tree like (NP (DT a) (NN dog)): {text[:60]!r}"
            )
        cell = _CELL_END.sub(")", text[opening.start("tree") :])
        try:
            yield from_brackets(cell.replace('""', '"') if opening["quote"] else cell)
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}. Correct the tree, or remove it.") from error
        count += 1
    if count == 0:
        raise InputError(f"{path} has no trees. Each line should be like (NP (DT a) (NN dog)).")


def _entries(path: Path) -> Iterator[tuple[int, str]]:
    """Lines, with an indented one joined to the tree that is still open above it."""
    first, entry, depth = 0, "", 0
    for number, line in lines(path):
        if not (text := line.strip().strip(",;\t ")):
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
