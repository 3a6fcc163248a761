"""Flickr's token file: `name.jpg#0<TAB>A caption.`"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from captionplan.data.ids import names_a_photo
from captionplan.errors import InputError
from captionplan.ingest.captions.row import Row, row
from captionplan.ingest.text import MAX_TITLE_LINES, note_title, trimmed, unquoted

_ROW = re.compile(r'"?(?P<image>[^\t"]{1,1000})#(?P<n>\d+)"? *\t(?P<caption>.*)')
# A spreadsheet or an editor may have put another separator in place of the tab.
_LOOSE_ROW = re.compile(r'"?(?P<image>[^\t"]{1,1000}?)#(?P<n>\d+)"?(?: *[,;|]|\s|$)(?P<caption>.*)')
_SHAPE = "`name.jpg#0`, a tab, and the caption"


def is_token_file(lines: Sequence[tuple[int, str]]) -> bool:
    for text in islice(filter(None, (unquoted(trimmed(line)) for _, line in lines)), MAX_TITLE_LINES + 1):
        found = _ROW.fullmatch(text) or _LOOSE_ROW.fullmatch(text)
        if found and (_ROW.fullmatch(text) or re.fullmatch(r"[^\s,;|]+|[^,;|]+\.\w+", found["image"])):
            return True
    return False


def read_token_file(path: Path, lines: Sequence[tuple[int, str]]) -> Iterator[Row]:
    """A row that is there twice, under the same number, counts once."""
    given: set[tuple[Row, str]] = set()
    for seen, (number, line) in enumerate((n, text) for n, line in lines if (text := trimmed(line))):
        found = _ROW.fullmatch(unquoted(line))
        if found is None:
            found = _LOOSE_ROW.fullmatch(unquoted(line))
            may_be_title = not given and seen < MAX_TITLE_LINES and not names_a_photo(line)
            if may_be_title and (found is None or " " in found["image"]):  # "Batch #2" is a title too
                note_title(path, number, line)
                continue
        place = f"{path}, line {number}"
        if found is None:
            raise InputError(f"{place}: expected {_SHAPE}, but found {line[:60]!r}.")
        if "\t" in (caption := unquoted(found["caption"].strip())):
            raise InputError(f"{place}: there is a third column. Name the columns in a header row.")
        if (entry := (row(place, found["image"], caption), found["n"])) not in given:
            given.add(entry)
            yield entry[0]
