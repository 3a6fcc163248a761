"""From one image's array, in whichever order its axes come, to a row for each region."""

import numpy as np

from captionplan.errors import InputError
from captionplan.ingest.features.source import MAX_REGIONS, MAX_WIDTH, BadRow, Detected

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
