"""One image's regions, and the kind of features they are.

Shapes: N regions, W feature width, G global feature width, K labels kept a region.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from captionplan.runtime.storage import fingerprint

NO_LABEL = -1
PREDICATES = 1024  # a scene graph numbers its predicates below this


@dataclass(frozen=True)
class FeatureKind:
    """How features were made. A model can read only the kind that it was trained on."""

    source: dict[str, Any]  # "name", and whatever else it takes to make the same features again
    width: int
    global_width: int
    objects: list[str]
    attributes: list[str]

    @property
    def labelled(self) -> bool:
        return bool(self.objects)

    def with_labels_of(self, other: "FeatureKind") -> "FeatureKind | None":
        """With the other's new labels after its own, or None if more than their labels differ."""
        if replace(other, objects=self.objects, attributes=self.attributes) != self:
            return None
        objects, attributes = set(self.objects), set(self.attributes)
        return replace(
            self,
            objects=self.objects + [name for name in other.objects if name not in objects],
            attributes=self.attributes + [name for name in other.attributes if name not in attributes],
        )

    def object_name(self, label: int) -> str:
        """The first of a label's synonyms, which Visual Genome lists between commas."""
        return "?" if label == NO_LABEL else self.objects[label].partition(",")[0]

    def best_label(self, image: "ImageFeatures", region: int) -> str:
        return self.object_name(image.object_ids[region, 0] if self.labelled else NO_LABEL)

    def __str__(self) -> str:
        settings = ", ".join(f"{key} {value}" for key, value in self.source.items() if key != "name")
        labels = f"{len(self.objects)} object labels, list {fingerprint([self.objects, self.attributes])[:6]}"
        details = filter(None, [f"width {self.width}", settings, labels if self.labelled else "no labels"])
        return f"{self.source['name']} ({', '.join(details)})"


@dataclass(frozen=True)
class ImageFeatures:
    """Label ids index the kind's lists, best first, with NO_LABEL where a region has fewer than K."""

    id: str
    size: np.ndarray  # [2] width and height in pixels, or zeros if unknown
    global_feature: np.ndarray  # [G]
    features: np.ndarray  # [N, W]
    boxes: np.ndarray  # [N, 4] x1, y1, x2, y2 as fractions of the image, or zeros if unknown
    object_ids: np.ndarray  # [N, K]
    object_scores: np.ndarray  # [N, K]
    attribute_ids: np.ndarray  # [N, K']
    attribute_scores: np.ndarray  # [N, K']
    relations: np.ndarray | None = None  # [E, 3] subject, object and predicate, from a dataset's scene graphs
    patches: np.ndarray | None = None  # [P, W] bytes, where a backbone keeps them for locating words


@dataclass(frozen=True)
class RegionLabels:
    """The part of an image that plans are made from, which is cheap to read."""

    boxes: np.ndarray
    object_ids: np.ndarray
    object_scores: np.ndarray


def confidence(image: ImageFeatures | RegionLabels) -> np.ndarray:
    """[N] each region's best object score."""
    return image.object_scores.max(axis=1, initial=0)


def confidence_ranks(image: ImageFeatures | RegionLabels) -> np.ndarray:
    """[N] each region's place when the most confident comes first.

    Boxes and then labels break ties, so the ranks do not depend on the order of storage.
    """
    order = np.lexsort((*image.object_ids.T, *image.boxes.T, -confidence(image)))
    return np.argsort(order)


def overlaps(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[N, M] intersection over union, of boxes [N, 4] and [M, 4]."""
    some, others = some[:, None], others[None]
    sides = np.minimum(some[..., 2:], others[..., 2:]) - np.maximum(some[..., :2], others[..., :2])
    shared = sides.clip(min=0).prod(axis=-1)
    areas = sum((boxes[..., 2:] - boxes[..., :2]).prod(axis=-1) for boxes in (some, others))
    return shared / (areas - shared).clip(min=1e-9)


def with_union(boxes: Sequence[Sequence[float]]) -> np.ndarray:
    """[K + 1, 4] the boxes, and then the one around them all."""
    own = np.array(boxes, float)
    return np.vstack([own, [*own[:, :2].min(axis=0), *own[:, 2:].max(axis=0)]])
