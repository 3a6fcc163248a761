"""Captions in JSON: Karpathy's splits, COCO's annotations and results, and lists or lines of records."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import orjson

from captionplan.errors import InputError, some
from captionplan.ingest.captions.columns import find_columns
from captionplan.ingest.captions.row import Row, row


def read_json(path: Path, text: str) -> Iterator[Row]:
    first, _, rest = text.lstrip().partition("\n")
    if path.suffix.lower() == ".jsonl" or (first.rstrip().endswith("}") and rest.lstrip().startswith("{")):
        lines = ((f"{path}, line {n}", line) for n, line in enumerate(text.split("\n"), 1) if line.strip())
        return _records((place, _parse(place, line)) for place, line in lines)
    content = _parse(str(path), text)
    if not isinstance(content, dict):
        return _records(_entries(path, content))
    if "annotations" in content:
        return _coco(path, content)
    if "images" in content:
        return _karpathy(path, content["images"])
    if find_columns(tuple(content)):
        return _records([(str(path), content)])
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


def _records(records: Iterable[tuple[str, Any]]) -> Iterator[Row]:
    for place, record in records:
        keys = tuple(record) if isinstance(record, dict) else ()
        if (columns := find_columns(keys)) is None:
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
