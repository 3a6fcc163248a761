"""Which split each image is in: from lists, from the caption file, or else made up."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from captionplan.data.dataset import CaptionedImage
from captionplan.data.readers.captions import Described, holds_captions, is_json, read_rows
from captionplan.data.readers.columns import NO_FIELDS, Fields, find_columns, image_columns, row, split_column
from captionplan.data.readers.table import Lines, records, top_readings
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import say
from captionplan.runtime.storage import fingerprint
from captionplan.text.files import (
    MAX_TITLE_LINES,
    check_download,
    lines_of,
    note_title,
    trimmed,
    unquoted,
    whole_text,
)
from captionplan.vision.ids import IdIndex, bare, is_file_name, match, names_a_photo, namings, split_named

# Lists of the images in a split: one name a line, a table, JSON, or any caption file.

Listed = list[tuple[str, str | None]]  # each name, and the split that the file gives it

_FLAGS = dict.fromkeys(["true", "yes", "y", "x", "1", "1.0"], True) | dict.fromkeys(
    ["false", "no", "n", "0", "0.0", ""], False
)


def read_split_list(
    path: Path, split: str, is_known: Callable[[str], bool], fields: Fields = NO_FIELDS
) -> list[str]:
    """A file that gives its images' splits lists only those in `split`, unless it has just one."""
    listed = _names_listed(path, is_known, fields)
    splits = {own for _, own in listed}
    if len(splits) > 1:
        listed = [(name, own) for name, own in listed if own == split]
        if not listed:
            raise InputError(f"{path} has several splits, and puts no image in {split}.")
        say(f"{path} has several splits, and only its {split} images are taken for --{split}.")
    elif splits - {None, split}:
        say(f"{path} puts its images in {splits.pop()}, and they are all taken for --{split}.")
    if not listed:
        raise InputError(f"{path} lists none of the captioned images. Write one image name a line.")
    return list(dict.fromkeys(name for name, _ in listed))


def _names_listed(path: Path, is_known: Callable[[str], bool], fields: Fields) -> Listed:
    if path.stat().st_size:
        check_download(path)
    text = whole_text(path)
    if (names := _on_one_line(text)) is not None:
        return [(name, None) for name in names]
    if is_json(text) or re.fullmatch(r"\s*\[[\d\s,]+\]\s*", text):
        found = _in_json(path, text, fields)
    else:
        numbered = list(lines_of(path, text))
        found = _in_table(path, numbered, fields)
        if found is None and not holds_captions(numbered):
            return [(name, None) for name in _one_a_line(path, numbered, is_known)]
    return [(str(row.image), row.split) for row in read_rows(path, fields=fields)] if found is None else found


def _on_one_line(text: str) -> list[str] | None:
    """Names as Python prints a list of them, or with only commas or spaces between them."""
    if re.match(r"\s*[\[({]\s*'", text) and ":" not in text:
        return re.findall(r"'([^']+)'", text)
    names = list(filter(None, re.split(r"[,;\s]+", text)))
    is_list = (
        len(names) > 1 and "\n" not in text.strip() and all(is_file_name(n) or n.isdigit() for n in names)
    )
    return names if is_list and len(set(map(str.isdigit, names))) == 1 else None


def _split(value: object) -> str | None:
    """Also for `val2014`, `val_ids` and the like."""
    return split_named(re.sub(r"(?i)[_ ]?(?:\d{4}|ids?|images|files|set)$", "", str(value).strip()))


def _entry(place: str, name: Any, split: Any = None) -> tuple[str, str | None]:
    """A split that is not known is refused, as in a caption file."""
    found = row(place, name, "", _split(split) or split)
    return str(found.image), found.split


def _in_json(path: Path, text: str, fields: Fields) -> Listed | None:
    """A list of names or of records, such a list for each split, or each name's split. None for captions."""
    try:
        content = orjson.loads(text)
    except ValueError:
        try:
            content = [orjson.loads(line) for line in text.split("\n") if line.strip()]
        except ValueError:
            return None  # the caption reader names the fault
    if isinstance(content, list):
        content = {"images": content}
    elif "annotations" in content:
        return None
    elif all(isinstance(own, str) and _split(own) for own in content.values()):
        return [_entry(str(path), name, own) for name, own in content.items()]
    lists = {
        key: own for key, own in content.items() if isinstance(own, list) and (key == "images" or _split(key))
    }
    listed = []
    for key, values in lists.items():
        for number, value in enumerate(values, 1):
            name, split = value, _split(key)
            if isinstance(value, dict):
                header, cells = tuple(value), list(value.values())
                if find_columns(header, False, fields) or not (images := image_columns(header, fields)):
                    return None
                name, split = cells[images[0]], split if (at := split_column(header)) is None else cells[at]
            listed.append(_entry(f"{path}, entry {number}", name, split))
    return listed if lists else None


def _in_table(path: Path, numbered: Lines, fields: Fields) -> Listed | None:
    """Columns with no captions, such as pandas' running number and a name, or a name and a split."""
    readings = top_readings(numbered)
    if any(find_columns(tuple(cells), False, fields) for *_, cells in readings):
        return None
    # A header comes first, as there may be rows above it.
    for at, separator, cells in sorted(readings, key=lambda own: not image_columns(own[2], fields)):
        below = next((own for i, other, own in readings if i > at and other == separator), cells)
        if not (any(cells[1:]) and any(below[1:])):
            continue
        if images := image_columns(cells, fields):
            start, image, sample = at + 1, images[0], below
        elif cells[:2] == ["", "0"]:  # pandas' header for a column with no name
            start, image, sample = at + 1, 1, below
        elif cells[0].isdigit() and is_file_name(cells[1]) and not any(cells[2:]):
            start, image, sample = at, 1, cells
        elif _split(cells[1]) and not any(cells[2:]) and " " not in cells[0]:
            start, image, sample = at, 0, cells
        else:
            continue
        flags = {
            i: own
            for i, name in enumerate(cells)
            if (own := _split(re.sub(r"(?i)^(?:is|in)[_ ]?", "", name)))
        }
        flags = {
            i: own for i, own in flags.items() if start > at and sample[i:] and sample[i].lower() in _FLAGS
        }
        if (split := split_column(cells)) is None:
            split = next((i for i, cell in enumerate(sample) if _split(cell) and i != image), None)
        listed: Listed = []
        for place, _, found in records(path, numbered, at, separator, image, headed=start > at):
            if name := (own_cells := dict(enumerate(found))).get(image):
                given = None if flags or split is None else own_cells.get(split)
                name, given = _entry(place, name, given)
                listed.append((name, _flagged(place, own_cells, flags) if flags else given))
        return listed
    return None


def _flagged(place: str, cells: dict[int, str], flags: dict[int, str]) -> str:
    """Columns such as `is_val`, which say yes or no. A row with no yes is in train, unless it says not."""
    said = {split: cells.get(i, "").lower() for i, split in flags.items()}
    if odd := [value for value in said.values() if value not in _FLAGS]:
        raise InputError(f"{place}: {odd[0][:40]!r} is neither true nor false.")
    return next((split for split in said if _FLAGS[said[split]]), "no split" if "train" in said else "train")


def _one_a_line(path: Path, numbered: Lines, is_known: Callable[[str], bool]) -> list[str]:
    """Lines at the top that name no image are a title or a header."""
    names: list[str] = []
    for seen, (number, line) in enumerate((n, text) for n, line in numbered if (text := trimmed(line))):
        name = unquoted(line)
        looks_like_an_id = names_a_photo(name) or (" " not in name and any(map(str.isdigit, name)))
        if names or seen >= MAX_TITLE_LINES or looks_like_an_id or is_known(name):
            names.append(name)
        else:
            note_title(path, number, line)
    return names


SHARE_HELD_OUT, MOST_HELD_OUT = 0.1, 5000  # for each of val and test


def assign_splits(
    images: list[Described], lists: Mapping[str, Path], skip_missing: bool, fields: Fields = NO_FIELDS
) -> list[Described]:
    """The images that are in a split. Where nothing names a training split, it is all the rest."""
    if lists:
        images = _listed(images, lists, skip_missing, fields)
    given, unplaced = {image.split for image in images}, [image.id for image in images if not image.split]
    if "train" not in given:
        return [replace(image, split=image.split or "train") for image in images]
    if not lists:
        report_missing(unplaced, "images have no split, where others have one", skip_missing)
    elif unplaced:
        say(f"Left out {len(unplaced)} captioned images that are in no split.")
    return [image for image in images if image.split]


def _listed(
    images: list[Described], lists: Mapping[str, Path], skip_missing: bool, fields: Fields
) -> list[Described]:
    offered, splits = namings(images), dict[int, str]()
    indexes = list(map(IdIndex, offered))
    for split, path in lists.items():
        names = read_split_list(
            path, split, lambda name: any(i.find(name) is not None for i in indexes), fields
        )
        rows = match([names], offered)
        for name, at in zip(names, rows, strict=True):
            if at is not None and (first := splits.setdefault(at, split)) != split:
                raise InputError(f"{name} is in both {lists[first]} and {path}. Keep it in one split.")
        missing = [name for name, row in zip(names, rows, strict=True) if row is None]
        report_missing(missing, f"images in {path} have no captions", skip_missing)
        if len(missing) == len(names):
            raise InputError(f"No image in {path} has captions. Check that the names agree.")
    # A list replaces the split that it names, and leaves the caption file's others.
    kept = [None if image.split in lists else image.split for image in images]
    return [replace(image, split=splits.get(row, kept[row])) for row, image in enumerate(images)]


def make_up(
    images: list[CaptionedImage], splits: Sequence[str], seed: int, size: int | None = None
) -> list[CaptionedImage]:
    """Move training images into `splits`, in an order that follows from their ids and the seed alone."""
    training = [image for image in images if image.split == "train"]
    size = size or min(max(round(SHARE_HELD_OUT * len(training)), 1), MOST_HELD_OUT)
    if len(training) <= size * len(splits):
        raise InputError(
            f"There are {len(training)} training images with captions and features, which is too few"
            + (f" to make {' and '.join(splits)} from as well." if splits else ".")
        )
    order = sorted(training, key=lambda image: (fingerprint([seed, bare(str(image.id))]), str(image.id)))
    moved = {image.row: splits[i // size] for i, image in enumerate(order[: size * len(splits)])}
    return [replace(image, split=moved[image.row]) if image.row in moved else image for image in images]


def report_missing(names: Sequence[object], fault: str, skip_missing: bool) -> None:
    if names and not skip_missing:
        raise InputError(f"{len(names)} {fault}: {some(names)}. Add --skip-missing to leave them out.")
    if names:
        say(f"Left out, since {len(names)} {fault}: {some(names)}.")
