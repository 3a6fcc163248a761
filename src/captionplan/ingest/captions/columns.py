"""Records with named fields, from a table or from JSON: which is the image, the captions and the split."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import orjson

from captionplan.ingest.captions.row import Row, row, split_named

_PICTURE = "(?:image|img|photo|picture|pic)"
# Each list is in order of preference, and is matched against a name's letters and digits.
_NAME = (f"{_PICTURE}?filenames?", f"{_PICTURE}s?(?:name|file|path)?s?", "file(?:path)?s?|path", "name")
_ID = ("cocoid", "(?:image|photo|picture)id")
_LESSER_ID = (
    "imgid",
    f"id|key|{_PICTURE}(?:no|number)",
)  # a running number, and used only where there is no other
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
_WRITTEN = (r"(?:pred|prediction|predicted|generated|generation|hypothesis|hyp|output)s?(?:caption|text)?",)
_SPLIT = ("(?:data|dataset)?split(?:name)?", "train(?:val)?test(?:split)?")
_MAYBE_SPLIT = ("subset|partition|set",)  # whose other values are ignored
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""


@dataclass(frozen=True)
class Columns:
    image: int
    captions: list[int]  # several in a table with `caption 1`, `caption 2` and so on
    split: int | None = None
    alias: int | None = None
    split_is_certain: bool = True

    def rows(self, place: str, values: Sequence[Any]) -> Iterator[Row]:
        split, alias = (None if at is None else values[at] for at in (self.split, self.alias))
        if not self.split_is_certain:
            split = split_named(str(split))
        texts = [text for at in self.captions for text in _texts(values[at])]
        for text in [text for text in texts if text not in ("", None)] or [""]:
            yield row(place, values[self.image], text, split, alias)


@lru_cache(maxsize=64)
def find_columns(header: tuple[str, ...], results: bool = False) -> Columns | None:
    """A file of `results` may keep references beside the system's captions, and they are never taken."""
    names = [
        re.sub(r"[\W_]", "", re.sub(r"\(.*\)|#\s*(?=\d)", "", name).replace("#", "no").lower())
        for name in header
    ]

    def matching(patterns: Sequence[str]) -> list[int]:
        found = ([i for i, name in enumerate(names) if re.fullmatch(pattern, name)] for pattern in patterns)
        return next(filter(None, found), [])

    keys = [*matching(_ID)[:1], *matching(_NAME)[:1]]
    if not keys or "imgid" in names or names[keys[0]] == "name":
        keys += matching(_LESSER_ID)[:1]
    captions = matching((*_WRITTEN, *_CAPTION) if results else _CAPTION)
    if not (keys and captions) or (results and names[captions[0]].startswith("ref")):
        return None
    split, alias = next(iter(matching((*_SPLIT, *_MAYBE_SPLIT))), None), next(iter(keys[1:]), None)
    return Columns(keys[0], captions, split, alias, bool(matching(_SPLIT)))


def _texts(value: Any) -> list[Any]:
    """A cell may hold a list, as JSON, Python or NumPy (with no commas) writes one."""
    with suppress(ValueError, SyntaxError):
        if isinstance(value, str) and value.startswith('[{"'):
            value = orjson.loads(value)
        elif isinstance(value, str) and re.fullmatch(rf"\[\s*(?:(?:{_QUOTED})[,\s]*+)++\]", value):
            value = list(map(ast.literal_eval, re.findall(_QUOTED, value)))
    values = value if isinstance(value, list) else [value]
    return [each.get("raw", each.get("caption", each)) if isinstance(each, dict) else each for each in values]
