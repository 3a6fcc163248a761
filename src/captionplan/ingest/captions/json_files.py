"""Captions in JSON: Karpathy's splits, COCO's annotations and results, and lists or lines of records."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import orjson

from captionplan.errors import InputError, some
from captionplan.ingest.captions.columns import find_columns
from captionplan.ingest.captions.row import Row, row


def read_json(path: Path, text: str, results: bool) -> Iterator[Row]:
    text = re.sub(r'": NaN(?=\s*[,}])', '": null', text)  # as Python writes a missing value
    if re.match(r"\s*\{.*\}[ \t]*\n\s*\{", text):
        lines = ((f"{path}, line {n}", line) for n, line in enumerate(text.split("\n"), 1) if line.strip())
        return _records(((place, _parse(place, line)) for place, line in lines), results)
    content = _parse(str(path), text)
    if not isinstance(content, dict):
        return _records(_entries(path, content), results)
    if "annotations" in content:
        return _coco(path, content)
    if "images" in content:
        return _karpathy(path, content["images"])
    if wrapped := next((content[key] for key in ("results", "predictions", "data") if key in content), None):
        return _records(_entries(path, wrapped), results)
    if find_columns(tuple(content), results):
        return _records([(str(path), content)], results)
    return _by_image(path, text, content)


def _by_image(path: Path, text: str, content: dict[str, Any]) -> Iterator[Row]:
    written = Counter(re.findall(r'[{,]\s*"([^"\\]*)"\s*:', text))
    if twice := [key for key in content if written[key] > 1]:
        raise InputError(f"{path} has the id {twice[0]} twice, and JSON keeps only the last. Keep one.")
    return _records((f"{path}, key {key}", {"image": key, "caption": own}) for key, own in content.items())


def _parse(place: str, text: str) -> Any:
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


def _records(records: Iterable[tuple[str, Any]], results: bool = False) -> Iterator[Row]:
    for place, record in records:
        keys = tuple(record) if isinstance(record, dict) else ()
        if (columns := find_columns(keys, results)) is None:
            raise InputError(
                f"{place} needs an image (`image_id` or `file_name`) and a `caption` or `text`, "
                f"but has {some(keys) or 'no keys'}."
            )
        yield from columns.rows(place, list(record.values()))


def _coco(path: Path, content: dict[str, Any]) -> Iterator[Row]:
    images = _entries(path, content.get("images", []), "image")
    names = {str(image.get("id")): image.get("file_name") for _, image in images}
    for place, entry in _entries(path, content["annotations"], "annotation"):
        if "caption" not in entry:
            raise InputError(f"{place} has no `caption`. COCO's are in the files named captions_*.json.")
        image = entry.get("image_id")
        yield row(place, image, entry["caption"], alias=names.get(str(image)))


def _karpathy(path: Path, images: Any) -> Iterator[Row]:
    """COCO's features go by `cocoid`. Flickr's go by file name, or in some folders by `imgid`."""
    for place, image in _entries(path, images, "image"):
        if "sentences" not in image:
            yield from _records([(place, image)])
            continue
        keys = ("cocoid", "filename") if "cocoid" in image else ("filename", "imgid")
        name, alias = map(image.get, keys)
        for _, sentence in _entries(
            path, image["sentences"] or [{}], f"{place[len(str(path)) + 2 :]}, sentence"
        ):
            tokens = sentence.get("tokens")
            text = sentence.get("raw") or (" ".join(map(str, tokens)) if isinstance(tokens, list) else "")
            yield row(place, name, text, image.get("split"), alias)
