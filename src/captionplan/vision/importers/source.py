"""What every reader of features gives, and the class names and axis orders that they share."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say
from captionplan.text.files import MAX_TITLE_LINES, note_title, numbered_lines, unquoted
from captionplan.vision.features import as_stored
from captionplan.vision.image import ImageFeatures
from captionplan.vision.labels import MAX_LABELS

# What every reader gives: entries that are cheap to list, each of which loads one image or says why not.
# Shapes: N regions, W feature width, K labels a region.

MAX_REGIONS, MAX_WIDTH = 1024, 8192
BACKWARDS = 0.1  # the share of boxes that a detector may give inside out


class BadRow(Exception):
    """A fault in one image, which `--skip-bad` can step over."""


class Guesses(NamedTuple):
    ids: np.ndarray  # [N, K] best first
    scores: np.ndarray


@dataclass(frozen=True)
class Detected:
    """An image as its file has it."""

    features: np.ndarray  # [N, W]
    boxes: np.ndarray | None = None  # [N, 4] corners, in pixels or as fractions
    size: tuple[int, int] | None = None  # width and height
    objects: Guesses | None = None
    attributes: Guesses | None = None

    def stored(self, image_id: str) -> ImageFeatures:
        check_shape(self.features.shape)
        regions, largest = len(self.features), np.abs(self.features).max()
        if not np.isfinite(largest):
            raise BadRow("its features hold NaN or infinity")
        if largest > np.finfo(np.float16).max:
            raise BadRow(f"its features reach {largest:g}, past the 65504 that float16 can hold")
        none = Guesses(np.empty((regions, 0)), np.empty((regions, 0)))
        objects, attributes = self.objects or none, self.attributes or none
        for labels in (*objects, *attributes):
            if len(labels) != regions:
                raise BadRow(f"it has labels for {len(labels)} regions and features for {regions}")
        if not all((np.abs(guesses.scores) <= 100).all() for guesses in (objects, attributes)):
            raise BadRow("its labels' scores are NaN, or are not probabilities")
        size, boxes = self._geometry()
        mean = self.features.mean(axis=0, dtype=np.float32)
        return as_stored(ImageFeatures(image_id, size, mean, self.features, boxes, *objects, *attributes))

    def _geometry(self) -> tuple[np.ndarray, np.ndarray]:
        size, boxes = np.array(self.size or (0, 0)), self.boxes
        if self.size and not all(0 < side < 2**31 for side in self.size):
            raise BadRow(f"its size is {self.size[0]} by {self.size[1]}")
        if boxes is None:
            return size, np.zeros((len(self.features), 4))
        if boxes.shape != (len(self.features), 4):
            raise BadRow(f"it has {len(self.features)} regions, but boxes of shape {boxes.shape}")
        if not (np.abs(boxes) < 2**30).all():
            raise BadRow("its boxes hold NaN or infinity")
        if (boxes[:, 2:] < boxes[:, :2]).any(axis=1).mean() > BACKWARDS:
            raise BadRow("its boxes end before they begin. Give x1, y1, x2, y2, and not a width and height")
        if boxes.max() > 1.5:  # pixels. A detector's boxes nearly always reach the image's edges
            size = size if self.size else np.ceil(boxes[:, 2:].max(axis=0)).clip(min=1)
            boxes = boxes / np.tile(size, 2)
        return size, boxes.clip(0, 1)


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or 0 in shape:
        raise BadRow(f"its features have shape {shape}, where a row for each region is expected")
    if shape[0] > MAX_REGIONS or shape[1] > MAX_WIDTH:
        raise BadRow(
            f"it has {shape[0]:,} regions of width {shape[1]:,}, and the limit is {MAX_REGIONS:,} "
            f"of width {MAX_WIDTH:,}"
        )


class Entry(NamedTuple):
    id: str
    place: str  # the file, and the line if it has lines
    bytes: int  # its share of the source, for showing progress
    load: Callable[[], Detected]


class Source(NamedTuple):
    path: Path
    bytes: int
    entries: Iterator[Entry]


# The names that class ids stand for, from lists such as Visual Genome's objects_vocab.txt.

VISUAL_GENOME = {"objects": 1600, "attributes": 400}

_NO_CLASS = re.compile(r"__\w+__|background|no.attribute")
_HEADER = re.compile(r"#.*|(?:(?:class|label|object|attribute|name|vocab)e?s?[ _]?)+")


@dataclass
class Names:
    """Readers of class ids look them up here, and readers of names add theirs."""

    objects: list[str] = field(default_factory=list)
    attributes: list[str] = field(default_factory=list)
    _said: set[str] = field(default_factory=set)

    def note_unnamed(self, path: Path, option: str) -> None:
        if option not in self._said:
            self._said.add(option)
            say(f"{path} has class ids, which are left out: give --{option} {option}_vocab.txt to keep them.")


def read_vocabulary(path: Path, option: str) -> list[str]:
    """A name a line, in the order of the class ids, less the background class that some copies start with."""
    names: list[str] = []
    for number, line in numbered_lines(path):
        name = re.sub(r" *[,;\t] *", ",", unquoted(re.sub(r"^\d+[\t,;:] *(?=\S)", "", line)).lower())
        if number <= MAX_TITLE_LINES and not names and _HEADER.fullmatch(name):
            note_title(path, number, line)
        elif names or not _NO_CLASS.fullmatch(name):
            names.append(name)
        if len(names) > MAX_LABELS:
            raise InputError(f"{path} has over {MAX_LABELS:,} names. Is it the right file?")
    if not names or names[0].startswith(("<", "{")):
        raise InputError(f"{path} is not a list of names, one a line. Download it again.")
    for sort, size in VISUAL_GENOME.items():
        if abs(len(names) - size) <= MAX_TITLE_LINES and (sort, size) != (option, len(names)):
            remedy = (
                "A line more or less would shift every label" if sort == option else f"Give it as --{sort}"
            )
            raise InputError(
                f"{path} has {len(names):,} names, starting with {names[0]!r}, and Visual Genome has "
                f"{size:,} {sort}. {remedy}."
            )
    return names


# From one image's array, in whichever order its axes come, to a row for each region.

WIDTH_AXES = ("first", "last")
FEATURES = (  # in order of preference
    "feat", "z", "features", "feature", "feats", "image_features", "embeddings", "embedding", "att", "x",
)  # fmt: skip
BOXES = ("bbox", "boxes", "box", "bboxes", "image_bb")
SIZE = ("image_w", "image_h")
FAR_WIDER = 4  # a first axis that is so many times the others is the width


def detected(arrays: dict[str, np.ndarray], width_axis: str | None) -> Detected:
    """From one image's named arrays."""
    by_name = {key.lower(): array for key, array in arrays.items()}
    name = next((key for key in FEATURES if key in by_name), None)
    if name is None and (len(arrays) > 1 or set(by_name) <= set(BOXES)):
        raise BadRow(f"it has no array `features`, only {', '.join(arrays)}")
    features = by_name[name] if name else next(iter(arrays.values()))
    boxes = next((by_name[key] for key in BOXES if key in by_name and by_name[key].shape[-1:] == (4,)), None)
    size = None
    if all(key in arrays and arrays[key].size == 1 and np.isfinite(arrays[key]) for key in SIZE):
        size = int(arrays["image_w"].item()), int(arrays["image_h"].item())
    regions = as_regions(features, width_axis)
    if (
        np.squeeze(features).ndim == regions.ndim == 2 and regions.any()
    ):  # an empty cell of a grid is no padding
        count = np.flatnonzero(regions.any(axis=1))[-1] + 1  # rows of zeros pad images to one length
        if boxes is None:
            regions = regions[:count]
        elif boxes.shape == (len(regions), 4) and not boxes[count:].any():
            regions, boxes = regions[:count], boxes[:count]
    return Detected(regions, boxes, size)


def as_regions(array: np.ndarray, width_axis: str | None) -> np.ndarray:
    """A grid has a region for each cell, and one vector is one region."""
    while array.ndim > 2 and len(array) == 1:  # a batch of one
        array = array[0]
    if array.ndim not in (1, 2, 3) or not array.size:
        return array  # which is refused with its shape
    if array.ndim > 1 and (width_axis or _width_axis(array.shape)) == "first":
        array = np.moveaxis(array, 0, -1)
    return array.reshape(-1, array.shape[-1])


def check_size(shape: tuple[int, ...]) -> None:
    """Before an array is read."""
    if np.prod(shape, dtype=float) > MAX_REGIONS * MAX_WIDTH:
        raise BadRow(f"it has shape {shape}, and the limit is {MAX_REGIONS:,} regions of width {MAX_WIDTH:,}")


def _width_axis(shape: tuple[int, ...]) -> str:
    first, *middle, last = shape
    if not middle:
        looks_turned = first >= 256 and first % 128 == 0 and last < first and last % 32
        if not looks_turned:
            return "last"
    elif last > max(first, *middle):
        return "last"
    elif first >= FAR_WIDER * max(last, *middle):
        return "first"
    raise InputError(
        f"An image's array has shape {list(shape)}, so its features may be {first} or {last} wide. "
        f"Add --width-axis first for {first}, or --width-axis last for {last}."
    )
