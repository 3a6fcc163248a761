"""The one rule that joins image ids across files."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

from captionplan.runtime.errors import InputError, some

PHOTO_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".heic", ".heif", ".hif", ".avif", ".bmp", ".gif",
    ".tif", ".tiff",
)  # fmt: skip

_NUMBER = re.compile(r"(?:coco_[a-z]+\d{4}_)?0*(\d+)(?:\.0)?")

_Table = dict[tuple[object, ...], list[int]]


def is_file_name(text: str) -> bool:
    return text.lower().endswith(PHOTO_SUFFIXES)


def names_a_photo(line: str) -> bool:
    return any(suffix in line.lower() for suffix in PHOTO_SUFFIXES)


def bare(image_id: str) -> str:
    """What an id has in common with all its other spellings."""
    return _split(image_id)[1][-1]


def _split(image_id: str) -> tuple[list[str], tuple[str, str, str]]:
    """An id's folders, and its last part from the strictest spelling to the loosest: name, stem, number."""
    *folders, name = unicodedata.normalize("NFC", image_id).replace("\\", "/").casefold().split("/")
    stem = name.rpartition(".")[0] if name.endswith(PHOTO_SUFFIXES) else name
    number = _NUMBER.fullmatch(stem)
    spellings = name, stem, number[1] if number else stem
    return [folder for folder in folders if folder not in ("", ".")], spellings


class IdIndex:
    """Finds an id among `ids`, with or without its folder, extension, letter case or COCO prefix.

    Either side may leave folders out, but those that both give must agree: cameras reuse file names.
    """

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = ids
        self._exact = {image_id: row for row, image_id in enumerate(ids)}

    @cached_property
    def _tables(self) -> tuple[_Table, _Table]:
        """Rows by each spelling with all of its folders, and with outer folders left out."""
        whole, tails = defaultdict(list), defaultdict(list)
        for row, image_id in enumerate(self.ids):
            folders, spellings = _split(image_id)
            for spelling in enumerate(spellings):
                whole[*spelling, *folders].append(row)
                for start in range(1, len(folders) + 1):
                    tails[*spelling, *folders[start:]].append(row)
        return whole, tails

    def find(self, image_id: str) -> int | None:
        if image_id in self._exact:
            return self._exact[image_id]
        (folders, spellings), (whole, tails) = _split(image_id), self._tables
        for spelling in enumerate(spellings):
            fits = [whole.get((*spelling, *folders[start:])) for start in range(len(folders) + 1)]
            fits.insert(1, tails.get((*spelling, *folders)))
            if rows := next(filter(None, fits), None):
                if len(rows) > 1:
                    rivals = some([self.ids[row] for row in rows])
                    raise InputError(
                        f"The id {image_id} could mean any of {rivals}. Write it as one of those."
                    )
                return rows[0]
        return None


class Named(Protocol):
    @property
    def id(self) -> str | int: ...

    @property
    def alias(self) -> str | None: ...


def namings(images: Sequence[Named]) -> list[list[str]]:
    """The images' ids and, if they have them, their aliases, for `match`."""
    ids, aliases = [str(image.id) for image in images], [image.alias or str(image.id) for image in images]
    return [ids] if ids == aliases else [ids, aliases]


def match(
    wanted: Sequence[Sequence[str]], offered: Sequence[Sequence[str]], wary: bool = False
) -> list[int | None]:
    """The row among `offered` of each of `wanted`. A side may have two namings, such as ids and file names.

    One pair of namings serves for all images, so that id 7 is never taken for a photo that is called 7.jpg.
    A `wary` caller refuses bare numbers that would fit two namings in different ways.
    """
    pairs = [(ours, theirs) for ours in wanted for theirs in offered]
    pairs.sort(key=lambda pair: is_file_name(pair[0][0]) != is_file_name(pair[1][0]))
    attempts: list[list[int | None]] = []
    for ours, theirs in pairs:
        try:
            attempts.append(list(map(IdIndex(theirs).find, ours)))
        except InputError:
            if (ours, theirs) == pairs[0]:
                raise
        if None not in attempts[-1] and not (wary and not is_file_name(theirs[0])):
            break
    complete = [rows for rows in attempts if None not in rows]
    if clash := [i for rows in complete[1:] for i, row in enumerate(rows) if row != complete[0][i]]:
        raise InputError(
            f"One image is called both {' and '.join(naming[clash[0]] for naming in wanted)}, and those "
            "are two images in the features. Remove the id or the file name, whichever they do not go by."
        )
    # A running number matches by chance, so the like-spelled pair wins if it finds a fair share.
    found = [len(rows) - rows.count(None) for rows in attempts]
    return attempts[0 if found[0] > max(found) / 2 else found.index(max(found))]


_SPLITS = {
    "train": "train", "training": "train", "restval": "train",
    "val": "val", "valid": "val", "validation": "val", "dev": "val",
    "test": "test", "testing": "test",
}  # fmt: skip


def split_named(name: str) -> str | None:
    return _SPLITS.get(name.strip().lower())
