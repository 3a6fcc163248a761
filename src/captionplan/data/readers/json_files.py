"""Captions in JSON: Karpathy's splits, COCO's annotations and results, and lists or lines of records."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from typing import Any

import orjson

from captionplan.data.readers.columns import (
    MOST_LISTED,
    NO_FIELDS,
    Fields,
    Row,
    ask_for_fields,
    find_columns,
    image_columns,
    row,
)
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import say
from captionplan.vision.ids import split_named


def read_json(path: Path, text: str, results: bool, fields: Fields = NO_FIELDS) -> Iterator[Row]:
    records = partial(read_records, results=results, fields=fields)
    text = re.sub(r'": NaN(?=\s*[,}])', '": null', text)  # as Python writes a missing value
    if re.match(r"\s*\{.*\}[ \t]*\n\s*\{", text):
        lines = ((f"{path}, line {n}", line) for n, line in enumerate(text.split("\n"), 1) if line.strip())
        return records((place, parse_json(place, line)) for place, line in lines)
    content = parse_json(str(path), text)
    if not isinstance(content, dict):
        return records(_entries(path, content))
    if str(content.get("format")).startswith("captionplan-") and "captions" not in content:
        remedy = "Give its folder." if "dataset" in content["format"] else "It has no captions."
        raise InputError(f"{path} is a {content['format'].replace('-', ' ')} file. {remedy}")
    if (table := as_records(content)) is not None:
        return records(_entries(path, table))
    if "annotations" in content:
        return _coco(path, content, fields)
    if "images" in content:
        return _karpathy(path, content["images"], fields)
    if wrapped := next((content[key] for key in ("results", "predictions", "data") if key in content), None):
        return records(_entries(path, wrapped))
    if content and all(split_named(key) and isinstance(own, list) for key, own in content.items()):
        entries = (
            (key, *found) for key, own in content.items() for found in _entries(path, own, f"{key} entry")
        )
        return records((place, {"split": split} | entry) for split, place, entry in entries)
    if find_columns(tuple(content), results, fields):
        return records([(str(path), content)])
    return _by_image(path, text, content)


def as_records(content: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The rows of a data frame that was saved by column, or with its header apart. None for other JSON."""
    if isinstance(content.get("columns"), list) and isinstance(rows := content.get("data"), list):
        return [
            dict(zip(map(str, content["columns"]), own, strict=False))
            for own in rows
            if isinstance(own, list)
        ]
    kinds = {(type(own), len(own)) if isinstance(own, list | dict) else None for own in content.values()}
    if len(content) < 2 or len(kinds) > 1 or None in kinds or not (images := image_columns(tuple(content))):
        return None
    columns = [own if isinstance(own, dict) else dict(enumerate(own)) for own in content.values()]
    if any(isinstance(name, list | dict) for name in columns[images[0]].values()):
        return None
    return [
        {name: own.get(key) for name, own in zip(content, columns, strict=True)} for key in columns[images[0]]
    ]


def _by_image(path: Path, text: str, content: dict[str, Any]) -> Iterator[Row]:
    written = Counter(re.findall(r'[{,]\s*"([^"\\]*)"\s*:', text))
    if twice := [key for key in content if written[key] > 1]:
        raise InputError(f"{path} has the id {twice[0]} twice, and JSON keeps only the last. Keep one.")
    return read_records(
        (f"{path}, key {key}", record) for key, own in content.items() for record in _keyed(key, own)
    )


def _keyed(image: str, value: Any) -> list[dict[str, Any]]:
    """Captions may be keys too, each with a record about it, as in COCO Entities."""
    if isinstance(value, dict) and all(" " in key and isinstance(own, dict) for key, own in value.items()):
        return [{"image": image, "caption": key, "split": own.get("split")} for key, own in value.items()]
    return [{"image": image, "caption": value}]


def parse_json(place: str, text: str) -> Any:
    try:
        return orjson.loads(text)  # which refuses nesting past 1,024 levels
    except ValueError as error:
        raise InputError(f"{place} is not whole JSON: {error}. Correct it, or download it again.") from error


def _entries(path: Path, entries: Any, name: str = "entry") -> Iterator[tuple[str, dict[str, Any]]]:
    if not isinstance(entries, list):
        raise InputError(f"{path} should have a list with an {name} for each caption or image.")
    prefix = f"{path}, {name} "
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict):
            raise InputError(f'{prefix}{number} should be like {{"image_id": 1, "caption": "A dog."}}.')
        yield f"{prefix}{number}", entry


def read_records(
    records: Iterable[tuple[str, Any]], results: bool = False, fields: Fields = NO_FIELDS
) -> Iterator[Row]:
    for place, given in records:
        record = _flattened(place, _with_nested(given, fields)) if isinstance(given, dict) else {}
        if (columns := find_columns(tuple(record), results, fields)) is None:
            raise ask_for_fields(place, tuple(record), fields)
        for found in columns.rows(place, list(record.values())):
            yield _judged(found, record)


def _with_nested(record: dict[str, Any], fields: Fields) -> dict[str, Any]:
    """A field may be named by its path, as in `meta.caption`."""
    for name in (name for name in (fields.image, fields.caption) if name and "." in name):
        with suppress(KeyError, TypeError):
            record = {name: reduce(getitem, name.split("."), record)} | record
    return record


def _flattened(place: str, record: dict[str, Any]) -> dict[str, Any]:
    """A LLaVA conversation gives its answer. A study with several photos, as in IU X-ray, goes by its id."""
    if isinstance(turns := record.get("conversations"), list) and not find_columns(tuple(record)):
        answers = [
            turn.get("value")
            for turn in turns
            if isinstance(turn, dict) and turn.get("from") in ("gpt", "assistant")
        ]
        if len(answers) > 1:
            raise InputError(f"{place} has {len(answers)} answers. Keep only the one that is the caption.")
        record = {"caption": answers} | record
    if isinstance(record.get("annotations"), list) and isinstance(record.get("data"), dict):
        record = _task(place, record)
    if "id" not in record:
        return record
    return {key: own for key, own in record.items() if not (isinstance(own, list) and image_columns([key]))}


def _task(place: str, task: dict[str, Any]) -> dict[str, Any]:
    """Label Studio's task: its photo, and what people typed and did not cancel, by the name of each box."""
    typed: dict[str, list[Any]] = {}
    try:
        for annotation in task["annotations"]:
            for result in [] if annotation.get("was_cancelled") else annotation["result"]:
                if result["type"] == "textarea":
                    text = result["value"]["text"]
                    typed.setdefault(result["from_name"], []).extend(
                        [text] if isinstance(text, str) else text
                    )
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{place} has annotations that are not as Label Studio exports them.") from error
    shown = {key: own for key, own in task["data"].items() if not find_columns(("image", key))}
    return {"id": task.get("id"), **shown, **(typed or {"caption": []})}


def _judged(found: Row, record: dict[str, Any]) -> Row:
    """VizWiz's own scorer leaves these out."""
    if record.get("is_precanned") or record.get("is_rejected"):
        return found._replace(flaw="precanned or rejected captions")
    return found


def _coco(path: Path, content: dict[str, Any], fields: Fields) -> Iterator[Row]:
    images = _entries(path, content.get("images", []), "image")
    listed = {str(image.get("id")): image for _, image in images}
    names = {key: image.get("file_name") for key, image in listed.items()}
    sizes = {
        key: (own["width"], own["height"])
        for key, own in listed.items()
        if own.get("width") and own.get("height")
    }
    captioned = set()
    for place, entry in _entries(path, content["annotations"], "annotation"):
        image, caption = (
            _key(entry, fields, fields.image, "image_id"),
            _key(entry, fields, fields.caption, "caption"),
        )
        if caption not in entry:
            raise InputError(
                f"{place} has no `caption`, only {some(list(entry), MOST_LISTED)}. COCO's are in the files "
                "named captions_*.json. For another field, give --caption-field."
            )
        captioned.add(key := str(entry.get(image)))
        found = row(place, entry.get(image), entry[caption], alias=names.get(key))
        yield _judged(found._replace(size=sizes.get(key), domain=listed.get(key, {}).get("domain")), entry)
    if bare := [image for image in names if image not in captioned]:
        say(f"{path}: left out {len(bare)} images that have no captions: {some(bare)}.")


def _key(entry: dict[str, Any], fields: Fields, named: str | None, usual: str) -> str:
    keys = list(entry) if named else []
    return next((keys[at] for at in fields.among(named, keys)), usual)


def _karpathy(path: Path, images: Any, fields: Fields) -> Iterator[Row]:
    """COCO's features go by `cocoid`. Flickr's go by file name, or in some folders by `imgid`."""
    for place, image in _entries(path, images, "image"):
        if "sentences" not in image:
            yield from read_records([(place, image)], fields=fields)
            continue
        keys = ("cocoid", "filename") if "cocoid" in image else ("filename", "imgid")
        if named := _key(image, fields, fields.image, ""):
            keys = named, ""
        name, alias = map(image.get, keys)
        for _, sentence in _entries(
            path, image["sentences"] or [{}], f"{place[len(str(path)) + 2 :]}, sentence"
        ):
            tokens = sentence.get("tokens")
            text = sentence.get("raw") or (" ".join(map(str, tokens)) if isinstance(tokens, list) else "")
            yield row(place, name, text, image.get("split"), alias)
