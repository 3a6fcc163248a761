"""The tagger: a small classifier that names regions whose features came without labels.

Shapes: N regions, W feature width, H hidden units, L labels (its objects, and then its attributes).
"""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from captionplan.vision.image import FeatureKind, ImageFeatures

KEPT = {"object": 5, "attribute": 3}  # labels a region


@dataclass(frozen=True)
class Tagger:
    """Two networks, each fitted on one half of the training split. A list is empty if the features' stays."""

    reads: FeatureKind
    objects: list[str]
    attributes: list[str]
    weights: dict[str, np.ndarray]  # hidden [2, W, H], hidden_bias [2, 1, H], output and output_bias likewise

    @property
    def gives(self) -> FeatureKind:
        reads = self.reads
        return replace(
            reads, objects=self.objects or reads.objects, attributes=self.attributes or reads.attributes
        )

    @cached_property
    def fingerprint(self) -> str:
        content = b"".join(array.tobytes() for _, array in sorted(self.weights.items()))
        return hashlib.sha256(content).hexdigest()[:16]

    def columns(self, features: np.ndarray, networks: slice = slice(None)) -> dict[str, np.ndarray]:
        """The label fields of ImageFeatures for `features` [N, W], from the mean logits of `networks`."""
        weights = {name: array[networks] for name, array in self.weights.items()}
        hidden = np.maximum(features.astype(np.float32) @ weights["hidden"] + weights["hidden_bias"], 0)
        logits = (hidden @ weights["output"] + weights["output_bias"]).mean(axis=0)
        columns = {}
        for name, part in zip(KEPT, np.split(logits, [len(self.objects)], axis=1), strict=True):
            if count := min(KEPT[name], part.shape[1]):
                best = np.argpartition(-part, count - 1)[:, :count]
                best = np.take_along_axis(best, np.argsort(-np.take_along_axis(part, best, 1)), 1)
                probabilities = np.exp(-np.logaddexp(0, -np.take_along_axis(part, best, 1)))
                columns[f"{name}_ids"] = best.astype(np.int32)
                columns[f"{name}_scores"] = probabilities.astype(np.float16)
        return columns

    def label(self, image: ImageFeatures) -> ImageFeatures:
        return replace(image, **self.columns(image.features))  # type: ignore[arg-type]
