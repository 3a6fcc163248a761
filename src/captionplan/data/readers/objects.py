"""Each image's annotated classes, from COCO's instances file or from a table."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

import orjson

from captionplan.runtime.errors import InputError
from captionplan.text.files import MAX_TITLE_LINES, check_download, lines_of, note_title, trimmed, whole_text

SEPARATORS = "\t|;,"

_IMAGE_HEADING = re.compile(r"(?:image|img|photo|picture|coco|file)?(?:id|name|filename|path)?")
_CLASS_HEADING = re.compile(r"(?:objects?|class(?:es)?|categor(?:y|ies)|labels?)(?:names?)?\d*")
_ID = re.compile(r"[^\s]*\d[^\s]*|.+\.[a-zA-Z]{3,4}")
_TABLE = "a table with a header such as `image_id,objects`"


class Annotated(NamedTuple):
    namings: list[list[str]]  # the images' ids and, if the file has them, their photos' names
    classes: list[frozenset[str]]  # for each image, in lower case


class _Layout(NamedTuple):
    start: int  # the first row below any header
    separator: str
    image: int = 0
    classes: tuple[int, ...] = (1,)
    width: int = 2  # cells beyond it are further classes


def read_objects(path: Path) -> Annotated:
    if not path.is_file():
        raise InputError(f"There is no objects file at {path}. Give COCO's instances file, or {_TABLE}.")
    check_download(path)
    text = whole_text(path)
    found = _read_instances(path, text) if re.match(r"\s*[{[]", text) else _read_table(path, text)
    if not any(found.classes):
        raise InputError(f"{path} gives no image any object. Is it the right file?")
    return found


def class_name(text: str) -> str:
    return " ".join(text.strip(" \t\"'[]").lower().split())


def _read_instances(path: Path, text: str) -> Annotated:
    try:
        content = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise InputError(f"{path} is not whole JSON ({error}). Download it again.") from error
    try:
        names = {str(category["id"]): class_name(category["name"]) for category in content["categories"]}
        files = {str(image["id"]): image.get("file_name") for image in content.get("images", [])}
        classes: dict[str, set[str]] = {image: set() for image in files}
        for annotation in content["annotations"]:
            classes.setdefault(str(annotation["image_id"]), set()).add(names[str(annotation["category_id"])])
    except (KeyError, TypeError, AttributeError) as error:
        fault = f"{error} is missing from it" if isinstance(error, KeyError) else "it has another shape"
        raise InputError(
            f"{path} is not COCO's instances file: {fault}. Give instances_*.json, or {_TABLE}."
        ) from error
    ids = list(classes)
    aliases = [str(files.get(image) or image) for image in ids]
    return Annotated([ids] if ids == aliases else [ids, aliases], list(map(frozenset, classes.values())))


def _read_table(path: Path, text: str) -> Annotated:
    """An image has one row with all of its classes, or a row for each."""
    filled = [(number, line) for number, line in lines_of(path, text) if trimmed(line)]
    layout = _find_layout(path, filled)
    classes: dict[str, set[str]] = {}
    for number, line in filled[layout.start :]:
        cells = _cells(line, layout.separator)
        if line.count('"') % 2:
            raise InputError(f"{path}, line {number} has an open quotation mark. Keep each row on one line.")
        if any(cells[layout.width :]) and layout.classes[-1] < layout.width - 1:
            raise InputError(
                f"{path}, line {number} has more cells than the header. Put its classes in quotation marks."
            )
        cells += [""] * (layout.width - len(cells))
        image, named = cells[layout.image], [cells[at] for at in layout.classes] + cells[layout.width :]
        if not image:
            raise InputError(f"{path}, line {number} names no image. Give each row its image's id.")
        names = map(class_name, re.split(r"[,;|\t]", ",".join(named)))
        classes.setdefault(image, set()).update(filter(None, names))
    return Annotated([list(classes)], list(map(frozenset, classes.values())))


def _find_layout(path: Path, filled: list[tuple[int, str]]) -> _Layout:
    """From the line that names the columns, or failing that the first with an id and some text."""
    top = [line for _, line in filled[: MAX_TITLE_LINES + 1]]
    readings = [(at, sep, _cells(line, sep)) for at, line in enumerate(top) for sep in SEPARATORS]
    for at, separator, cells in readings:
        headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
        images = [i for i, name in enumerate(headings) if name and _IMAGE_HEADING.fullmatch(name)]
        classes = [i for i, name in enumerate(headings) if _CLASS_HEADING.fullmatch(name)]
        if images and classes:
            _note_titles(path, filled[:at])
            image = min(images, key=lambda i: headings[i] in ("id", "name"))  # those may be the object's
            width = max(i + 1 for i, name in enumerate(headings) if name)
            return _Layout(at + 1, separator, image, tuple(classes), width)
    # A list of classes may hold another separator, so the reading with the shortest id is the right one.
    rows = [(at, len(cells[0]), sep) for at, sep, cells in readings if cells[1:] and _ID.fullmatch(cells[0])]
    if not rows:
        raise InputError(f"{path} has no objects that can be recognised. Give {_TABLE}.")
    at, _, separator = min(rows)
    _note_titles(path, filled[:at])
    return _Layout(at, separator)


def _note_titles(path: Path, titles: list[tuple[int, str]]) -> None:
    for number, line in titles:
        note_title(path, number, line.strip())


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
