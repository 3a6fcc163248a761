"""Flickr's token file (`name.jpg#0<TAB>A caption.`) and its lists of the images in each split."""

import re
from collections.abc import Callable
from pathlib import Path

from captionplan.data.ids import PHOTO_SUFFIXES
from captionplan.errors import InputError
from captionplan.ingest.text import MAX_TITLE_LINES, note_title, numbered_lines, unquoted

_ROW = re.compile(r'"?(?P<image>[^\t"]{1,1000})#(?P<n>\d+)"? *\t(?P<caption>.*)')
# A spreadsheet or an editor may have put another separator in place of the tab.
_LOOSE_ROW = re.compile(r'"?(?P<image>[^\t"]{1,1000}?)#(?P<n>\d+)"?(?: *[,;|]|\s|$)(?P<caption>.*)')
_SHAPE = "`name.jpg#0`, a tab, and the caption"


def read_token_file(path: Path) -> dict[str, list[str]]:
    """Each image's captions, in the order of the file. A row that is there twice counts once."""
    rows: dict[tuple[str, str, str], None] = {}
    for seen, (number, line) in enumerate(numbered_lines(path)):
        row = _ROW.fullmatch(unquoted(line))
        if row is None:
            row = _LOOSE_ROW.fullmatch(unquoted(line))
            may_be_title = not rows and seen < MAX_TITLE_LINES and not _names_a_photo(line)
            if may_be_title and (row is None or " " in row["image"]):  # "Batch #2" is a title too
                note_title(path, number, line)
                continue
        if row is None:
            raise InputError(f"{path}, line {number}: expected {_SHAPE}, but found {line[:60]!r}.")
        caption = unquoted(row["caption"].strip())
        if "\t" in caption:
            raise InputError(f"{path}, line {number}: there is a third column. Keep only {_SHAPE}.")
        if not any(map(str.isalnum, caption)):
            raise InputError(f"{path}, line {number}: the caption is empty. Write one, or remove the line.")
        rows[row["image"].strip(), row["n"], caption] = None
    if not rows:
        raise InputError(f"{path} has no captions. Each line should be {_SHAPE}.")
    captions: dict[str, list[str]] = {}
    for image, _, caption in rows:
        captions.setdefault(image, []).append(caption)
    return captions


def read_split_list(path: Path, is_known: Callable[[str], bool]) -> list[str]:
    """Image names, one a line. Lines at the top that name no image are a title or a header."""
    names: list[str] = []
    for seen, (number, line) in enumerate(numbered_lines(path)):
        name = unquoted(line)
        looks_like_an_id = _names_a_photo(name) or (" " not in name and any(map(str.isdigit, name)))
        if names or seen >= MAX_TITLE_LINES or looks_like_an_id or is_known(name):
            names.append(name)
        else:
            note_title(path, number, line)
    if not names:
        raise InputError(f"{path} lists none of the captioned images. Write one image name a line.")
    return names


def _names_a_photo(line: str) -> bool:
    return any(suffix in line.lower() for suffix in PHOTO_SUFFIXES)
