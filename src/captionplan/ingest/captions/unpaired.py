"""Captions that have no photo: a text file with one a line."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from captionplan.data.tokenizer import tokenize
from captionplan.errors import InputError
from captionplan.ingest.captions.row import without_markup
from captionplan.ingest.text import numbered_lines
from captionplan.progress import say

MAX_CAPTIONS = 2_000_000
MIN_WORDS = 2  # so that a column's heading is no caption

_JSON = re.compile(r'\[\s*([{"]|$)|\{\s*("|$)')
_OTHER_COLUMN = re.compile(r"\S\.(jpe?g|png|webp)\b|\S *\t+ *\S|^\d+[,;|] ?[^\d ]", re.IGNORECASE)
_REMEDY = "--text takes one caption a line, and nothing else."


def read_unpaired(paths: Sequence[Path]) -> list[list[str]]:
    """The words of each caption."""
    captions: list[list[str]] = []
    for path in paths:
        before = len(captions)
        for words in _captions(path):
            captions.append(words)
            if len(captions) > MAX_CAPTIONS:
                raise InputError(f"--text takes at most {MAX_CAPTIONS:,} captions. Shorten {path}.")
        if len(captions) == before:
            raise InputError(f"{path} has no caption of {MIN_WORDS} words or more. {_REMEDY}")
    return captions


def _captions(path: Path) -> Iterator[list[str]]:
    lines, short, tabular = 0, [], []
    for number, line in numbered_lines(path):
        if lines == 0 and _JSON.match(line):
            raise InputError(f"{path} is JSON. {_REMEDY}")
        lines += 1
        if _OTHER_COLUMN.search(line):
            tabular.append(number)
        if len(words := tokenize(without_markup(line))) < MIN_WORDS:
            short.append(number)
        else:
            yield list(map(sys.intern, words))
    if 2 * len(tabular) >= lines > 0:
        raise InputError(f"{path}, line {tabular[0]}: this has an image's name or a second column. {_REMEDY}")
    if short:
        say(f"{path}: lines of under {MIN_WORDS} words are skipped: {len(short)}, from line {short[0]}.")
