"""What every reader gives: entries that are cheap to list, each of which loads one image or says why not.

Shapes: N regions, W feature width, K labels a region.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from captionplan.data.features import as_stored
from captionplan.data.image import ImageFeatures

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
