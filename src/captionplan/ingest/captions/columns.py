"""Records with named fields, from a table or from JSON: which is the image, the captions and the split."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from captionplan.ingest.captions.row import Row, row

_PICTURE = "(?:image|img|photo|picture|pic)"
# Each list is in order of preference, and is matched against a name's letters and digits.
_NAME = (f"{_PICTURE}?filenames?", f"{_PICTURE}s?(?:name|file|path)?s?", "file(?:path)?s?|path", "name")
_ID = ("cocoid", "(?:image|photo|picture)id")
_LESSER_ID = ("imgid", "id|key")  # a running number, and used only where there is no other
_CAPTION = tuple(
    rf"(?:{_PICTURE}|raw|ref|reference)?(?:{word})s?(?:text)?\d*"
    for word in (
        "caption",
        "raw|sentence",
        "text|alt",
        "description|desc",
        "ref|reference",
        "comment|annotation",
    )
)
_SPLIT = ("(?:data|dataset)?split", "subset|partition|set")


@dataclass(frozen=True)
class Columns:
    image: int
    captions: list[int]  # several in a table with `caption 1`, `caption 2` and so on
    split: int | None = None
    alias: int | None = None

    def rows(self, place: str, values: Sequence[Any]) -> Iterator[Row]:
        split, alias = (None if at is None else values[at] for at in (self.split, self.alias))
        texts = [text for at in self.captions for text in _texts(values[at])]
        for text in [text for text in texts if text not in ("", None)] or [""]:
            yield row(place, values[self.image], text, split, alias)


@lru_cache(maxsize=64)
def find_columns(header: tuple[str, ...]) -> Columns | None:
    names = [re.sub(r"[\W_]", "", re.sub(r"\(.*\)", "", name).lower()) for name in header]

    def matching(patterns: Sequence[str]) -> list[int]:
        found = ([i for i, name in enumerate(names) if re.fullmatch(pattern, name)] for pattern in patterns)
        return next(filter(None, found), [])

    keys = [*matching(_ID)[:1], *matching(_NAME)[:1]]
    if not keys or "imgid" in names:
        keys += matching(_LESSER_ID)[:1]
    if not (keys and (captions := matching(_CAPTION))):
        return None
    return Columns(keys[0], captions, next(iter(matching(_SPLIT)), None), next(iter(keys[1:]), None))


def _texts(value: Any) -> list[Any]:
    if isinstance(value, str) and re.fullmatch(r"(?s)\[\s*([\"']).*[\"']\s*\]", value):  # a list in one cell
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            value = ast.literal_eval(value)
    values = value if isinstance(value, list) else [value]
    return [each.get("raw", each.get("caption", each)) if isinstance(each, dict) else each for each in values]
