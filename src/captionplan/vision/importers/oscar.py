"""Oscar's and VinVL's TSVs (Li et al. 2020, Zhang et al. 2021): features in one file, labels in another.

Shapes: N regions, M labels.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from captionplan.runtime.errors import InputError
from captionplan.text.files import unquoted
from captionplan.vision.image import NO_LABEL
from captionplan.vision.importers.source import (
    MAX_REGIONS,
    BadRow,
    Detected,
    Guesses,
    Names,
    Source,
    check_shape,
)
from captionplan.vision.importers.tsv import MAX_ROW, count, decode, key, tsv_source
from captionplan.vision.labels import MAX_LABELS

# Pairing Oscar's labels with its regions by box. The labels may be fewer, more, or another detector's.
# Shapes: N regions, M labels.

SAME_BOX = 0.9  # the IoU at which a label is a region's
GEOMETRY = 6  # the last columns of the features: two corners and two sides, as fractions of the image
SIZES_TRIED = 10


def own_boxes(features: np.ndarray) -> np.ndarray | None:
    """The corners in the last columns, if the two sides after them agree, in either order."""
    if features.shape[1] <= GEOMETRY:
        return None
    corners, sides = features[:, -GEOMETRY:-2], features[:, -2:]
    spans = corners[:, 2:] - corners[:, :2]
    agree = np.allclose(np.sort(spans), np.sort(sides), atol=0.02)
    return corners if agree and 0 < spans.max() <= 1.5 else None


def label_of_each(boxes: np.ndarray, rects: np.ndarray, size: tuple[int, int] | None) -> np.ndarray:
    """[N] indices into `rects` [M, 4], which are in pixels where `boxes` [N, 4] are fractions."""
    best, possible = np.full(len(boxes), NO_LABEL), min(len(boxes), len(rects))
    with np.errstate(all="ignore"):
        for scale in [np.array(size)] if size else _likely_sizes(boxes, rects):
            found = _paired(boxes, rects / np.tile(scale, 2)) if possible else best
            matched = np.sum(found != NO_LABEL)
            if matched > np.sum(best != NO_LABEL) and (
                size or matched >= min(max(2, possible / 2), len(boxes))
            ):
                best = found
            if matched == possible:
                break
    return best


def _likely_sizes(boxes: np.ndarray, rects: np.ndarray) -> list[np.ndarray]:
    """The image sizes under which some label's box is exactly some region's."""
    scales = rects[:, None, 2:] / boxes[None, :, 2:]
    fits = (np.abs(rects[:, None, :2] - boxes[None, :, :2] * scales) < 1.5).all(axis=-1)
    sizes, votes = np.unique(scales[fits].round(), axis=0, return_counts=True)
    return list(sizes[np.argsort(-votes)[:SIZES_TRIED]])


def _paired(boxes: np.ndarray, rects: np.ndarray) -> np.ndarray:
    a, b = boxes[:, None], rects[None]
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(min=0).prod(-1)
    areas = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1)
    overlap = np.nan_to_num(shared / (areas - shared))
    best = overlap.argmax(axis=1)
    if len(rects) == len(boxes):  # two regions may have one box
        best = np.where(overlap.diagonal() >= overlap.max(axis=1), np.arange(len(boxes)), best)
    mutual = overlap.max(axis=1) >= overlap.max(axis=0)[best]
    return np.where(mutual & (overlap.max(axis=1) >= SAME_BOX), best, NO_LABEL)


USUAL_WIDTHS = tuple(width + GEOMETRY for width in (256, 512, 768, 1024, 2048, 4096))


class _Labels(NamedTuple):
    names: list[str]
    scores: np.ndarray  # [M]
    boxes: np.ndarray  # [M, 4] in pixels
    size: tuple[int, int] | None


class _Rows:
    """A TSV of JSON, in any order. Only each row's offset is kept in memory."""

    def __init__(self, paths: list[Path]) -> None:
        self.offsets = {image: (path, offset) for path in paths for image, offset in self._index(path)}

    @staticmethod
    def _index(path: Path) -> Iterator[tuple[str, int]]:
        with path.open("rb") as file:
            while line := file.readline(MAX_ROW + 1):
                if len(line) > MAX_ROW:
                    raise InputError(
                        f"{path} has a row of over {MAX_ROW:,} characters. Is it the right file?"
                    )
                if b"\t" in line.strip():
                    yield key(line[:1000].decode("utf-8-sig", "replace")), file.tell() - len(line)

    def get(self, image_id: str) -> Any:
        if image_id not in self.offsets:
            return None
        path, offset = self.offsets[image_id]
        with path.open("rb") as file:
            file.seek(offset)
            return _json(file.readline().decode(errors="replace").partition("\t")[2], f"its row in {path}")


def read_oscar(path: Path, columns: int, labels: list[Path], sizes: list[Path], names: Names) -> Source:
    """A row is a key and JSON, or in VinVL's standalone files a key, a count and base64."""
    label_rows, size_rows = _Rows(labels), _Rows(sizes)
    ids = {name: i for i, name in enumerate(names.objects)}

    def number(name: str) -> int:
        if name not in ids:
            ids.update((name, i) for i, name in enumerate(names.objects))  # another source may have added it
        if name not in ids:
            if len(ids) == MAX_LABELS:
                raise InputError(f"{labels[0]} has over {MAX_LABELS:,} classes. Is it the right file?")
            ids[name] = len(names.objects)
            names.objects.append(name)
        return ids[name]

    def parse(image_id: str, *cells: str) -> Detected:
        features, image_id = _features(cells), key(image_id)
        boxes, found = own_boxes(features), _labels(label_rows.get(image_id))
        size = _size(size_rows.get(image_id)) or found.size
        if boxes is not None:
            owners = label_of_each(boxes, found.boxes, size)
        elif len(found.names) == len(features):  # with no boxes to compare, equal counts are all the evidence
            owners, boxes = np.arange(len(features)), found.boxes
        else:
            owners = np.full(len(features), NO_LABEL)
        if not labels:
            return Detected(features, boxes, size)
        objects = np.array([NO_LABEL if i == NO_LABEL else number(found.names[i]) for i in owners])
        scores = np.append(found.scores, 0)[owners]
        boxes = np.zeros((len(features), 4)) if boxes is None else boxes
        return Detected(features, boxes, size, Guesses(objects[:, None], scores[:, None]))

    return tsv_source(path, columns, parse)


def _json(cell: str, what: str) -> Any:
    try:
        return orjson.loads(unquoted(cell.strip()))
    except ValueError as error:
        raise BadRow(f"{what} is cut short or damaged ({error})") from error


def _features(cells: tuple[str, ...]) -> np.ndarray:
    if len(cells) == 1:
        row = _json(cells[0], "the row")
        if not (isinstance(row, dict) and isinstance(row.get("features"), str)):
            raise BadRow("the row has no `features`")
        cells = row.get("num_boxes", ""), row["features"]
    features = decode(cells[1], "features", count(cells[0]))
    _check_count(features)
    check_shape(features.shape)
    return features


def _check_count(features: np.ndarray) -> None:
    """A wrong `num_boxes` may still divide the data. The boxes in the last columns give the true width."""
    if features.shape[1] in USUAL_WIDTHS:
        return
    for width in USUAL_WIDTHS:
        if (
            features.size % width == 0
            and features.size
            and own_boxes(features.reshape(-1, width)) is not None
        ):
            raise BadRow(
                f"its num_boxes is {len(features)}, but it has {features.size // width} of width {width}"
            )


def _labels(row: Any) -> _Labels:
    try:
        objects = row["objects"] if isinstance(row, dict) else row or []
        if len(objects) > MAX_REGIONS:
            raise BadRow(f"it has {len(objects):,} labels, and the limit is {MAX_REGIONS:,}")
        return _Labels(
            [found["class"].strip().lower() for found in objects],
            np.array([float(found.get("conf", 1)) for found in objects]),
            np.array([found["rect"] for found in objects], float).reshape(len(objects), 4),
            _size(row) if isinstance(row, dict) else None,
        )
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise BadRow("its labels are not a list of `class`, `conf` and `rect`") from error


def _size(row: Any) -> tuple[int, int] | None:
    row = row[0] if row and isinstance(row, list) else row
    for width, height in (("width", "height"), ("image_w", "image_h")):
        if isinstance(row, dict) and width in row and height in row:
            return count(row[width]), count(row[height])
    return None
