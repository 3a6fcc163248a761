"""From caption files, whatever their names, to their rows, gathered by image."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from captionplan.data.readers.columns import NO_FIELDS, Fields, Row, ask_for_fields
from captionplan.data.readers.json_files import read_json, read_records
from captionplan.data.readers.table import (
    Layout,
    Lines,
    find_layout,
    is_token_file,
    read_table,
    read_token_file,
    top_readings,
)
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import say
from captionplan.text import parquet
from captionplan.text.files import check_download, lines_of, whole_text
from captionplan.vision.ids import names_a_photo, split_named

# From a caption file, whatever its name, to its rows.

MAX_BYTES = 500_000_000


def read_rows(path: Path, results: bool = False, fields: Fields = NO_FIELDS) -> Iterator[Row]:
    if path.is_dir():
        from captionplan.data.readers.text_files import has_sidecars, read_sidecars  # only this needs Pillow

        if has_sidecars(path) or not parquet.shards(path):
            return read_sidecars(path)
    if shards := parquet.shards(path):
        return read_records(_from_parquet(shards), results, fields)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes. Is it a caption file?")
    if path.stat().st_size:
        check_download(path)
    if is_json(text := whole_text(path)):
        return read_json(path, text, results, fields)
    numbered = list(lines_of(path, text))
    layout = find_layout(numbered, results, fields)
    plain = layout is None or layout.header is None or [*filter(None, layout.header)] == layout.header[:2]
    if plain and is_token_file(numbered) and not (layout and layout.columns.image):
        return read_token_file(path, numbered)
    if layout is None or layout.header is None:
        _check_header(path, numbered, layout, fields)
    if layout is None:
        lacks = "captions" if any(names_a_photo(line) for _, line in numbered[:100]) else "images"
        raise InputError(
            f"{path} names no {lacks} that can be recognised. Put each caption beside its image's name, "
            "under a header row such as `image,caption`."
        )
    return read_table(path, numbered, layout)


def _from_parquet(shards: Sequence[Path]) -> Iterator[tuple[str, dict[str, Any]]]:
    for shard in shards:
        split = next(filter(None, map(split_named, parquet.split_words(shard))), None)
        for number, (record, _) in enumerate(parquet.rows(shard), 1):
            yield (
                f"{shard}, row {number}",
                record if split is None or "split" in record else record | {"split": split},
            )


def _check_header(path: Path, numbered: Lines, guess: Layout | None, fields: Fields) -> None:
    """A header that was not understood is a question, unless the rows below it have no column to spare."""
    readings = top_readings(numbered)
    for at, separator, cells in readings:
        names = list(filter(None, cells))
        below = next((own for i, other, own in readings if i > at and other == separator), [])
        if len(names) < 2 or len(below) < len(names) or any(len(name.split()) > 2 for name in names):
            continue
        if guess is None or (
            at < guess.start
            and separator == guess.separator
            and len(names) > max(1, *guess.columns.captions) + 1
        ):
            raise ask_for_fields(f"{path}, line {numbered[at][0]}", cells, fields)


def holds_captions(numbered: Lines) -> bool:
    """Whether a file of lines does, as opposed to being a list of names."""
    return is_token_file(numbered) or find_layout(numbered) is not None


def is_json(text: str) -> bool:
    return re.match(r"\s*(?:\{\s*[\"}]|\[\s*[][{\"])", text) is not None


# The rows of one or more caption files, gathered by image.


@dataclass
class Described:
    id: str | int
    alias: str | None = None
    split: str | None = None
    references: list[str] = field(default_factory=list)
    size: tuple[float, float] | None = None
    domain: str | None = None


def gather(paths: Sequence[Path], fields: Fields = NO_FIELDS) -> list[Described]:
    images: dict[str, Described] = {}
    files = list({path.resolve(): path for path in paths}.values())
    for path in files:
        own: dict[str, list[str]] = {}
        left_out: dict[str, list[str]] = {}
        for row in _rows(path, fields, several=len(files) > 1):
            key = str(row.image)
            if (image := images.get(key)) is None:
                image = images[key] = Described(row.image, row.alias, size=row.size, domain=row.domain)
            if row.alias and row.alias != (image.alias or row.alias):
                raise InputError(
                    f"{path}: the id {key} stands for both {image.alias} and {row.alias}. Give each its own."
                )
            set_split(image, row.split, path)
            if not row.flaw and any(map(str.isalnum, row.caption)):
                own.setdefault(key, []).append(row.caption)
            else:
                left_out.setdefault(row.flaw or "empty captions", []).append(key)
        if not own:
            raise InputError(f"{path} has no captions. Is it the right file?")
        for flaw, keys in left_out.items():
            say(f"{path}: left out {len(keys)} {flaw}, of {some(list(dict.fromkeys(keys)))}.")
        for key, references in own.items():
            if references != images[key].references:  # the same captions in a second file count once
                images[key].references += references
    return list(images.values())


def set_split(image: Described, split: str | None, path: Path) -> None:
    if split and image.split not in (None, split):
        raise InputError(f"{path}: {image.id} is in both {image.split} and {split}. Keep it in one split.")
    image.split = image.split or split


def _rows(path: Path, fields: Fields, several: bool) -> Iterator[Row]:
    """Hugging Face keeps each split in a folder, with a `metadata` file inside it or above it."""
    folder = path.absolute().parent.name
    for row in read_rows(path, fields=fields):
        if path.stem.lower() == "metadata":
            name = f"{folder}/{row.image}" if several else str(row.image)
            row = row._replace(
                split=row.split or next(filter(None, map(split_named, name.split("/")[:-1])), None)
            )
            row = row._replace(image=name, alias=str(row.image)) if several else row
        yield row
