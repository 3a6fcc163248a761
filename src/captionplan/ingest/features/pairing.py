"""Pairing Oscar's labels with its regions by box. The labels may be fewer, more, or another detector's.

Shapes: N regions, M labels.
"""

import numpy as np

from captionplan.data.image import NO_LABEL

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
