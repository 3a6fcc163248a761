"""Flickr's token file (`name.jpg#0<TAB>A caption.`) and its lists of the images in each split."""

import re
from collections.abc import Callable
from pathlib import Path

from captionplan.data.ids import PHOTO_SUFFIXES
from captionplan.errors import InputError
from captionplan.ingest.text import numbered_lines, unquoted

# A spreadsheet or an editor may have quoted the name, or put another separator in place of the tab.
_ROW = re.compile(r'"?(?P<image>[^\t"]{1,1000}?)#\d+"?(?:[ \t]*[,;|]|\s|$)(?P<caption>.*)', re.DOTALL)
_SHAPE = "`name.jpg#0`, a tab, and the caption"

MAX_TITLE_LINES = 10


def read_token_file(path: Path) -> dict[str, list[str]]:
    """Each image's captions, in the order of the file."""
    captions: dict[str, list[str]] = {}
    for seen, (number, line) in enumerate(numbered_lines(path)):
        row = _ROW.fullmatch(unquoted(line))
        may_be_title = not captions and seen < MAX_TITLE_LINES and not _names_a_photo(line)
        if may_be_title and (row is None or " " in row["image"]):  # "Batch #2" is a title too
            continue
        if row is None:
            raise InputError(f"{path}, line {number}: expected {_SHAPE}, but found {line[:60]!r}.")
        caption = unquoted(row["caption"].strip())
        if not caption:
            raise InputError(f"{path}, line {number}: the caption is empty. Write one, or remove the line.")
        captions.setdefault(row["image"].strip(), []).append(caption)
    if not captions:
        raise InputError(f"{path} has no captions. Each line should be {_SHAPE}.")
    return captions


def read_split_list(path: Path, is_known: Callable[[str], bool]) -> list[str]:
    """Image names, one a line. Lines at the top that name no image are a title or a header."""
    names: list[str] = []
    for seen, (_, line) in enumerate(numbered_lines(path)):
        name = unquoted(line)
        looks_like_an_id = _names_a_photo(name) or (name.replace("_", "")[:4].isdigit() and " " not in name)
        if names or seen >= MAX_TITLE_LINES or looks_like_an_id or is_known(name):
            names.append(name)
    if not names:
        raise InputError(f"{path} lists none of the captioned images. Write one image name a line.")
    return names


def _names_a_photo(line: str) -> bool:
    return any(suffix in line.lower() for suffix in PHOTO_SUFFIXES)
