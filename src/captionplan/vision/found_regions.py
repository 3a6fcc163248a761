"""SigLIP 2 with real regions: the things that the shipped locator finds, each pooled by the tower's own head.

The first region is the whole photo. Shapes: B photos, P patches, Q names looked for, K boxes, D width.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.vision.backbone import stored_settings
from captionplan.vision.features import as_stored
from captionplan.vision.image import NO_LABEL, FeatureKind, ImageFeatures
from captionplan.vision.locator import centres, overlap, shipped_locator
from captionplan.vision.siglip2 import MODEL, Windows, WindowSettings

SOURCE = "siglip2-regions"


@dataclass(frozen=True)
class RegionSettings:
    model: str = MODEL
    regions: int = 10  # with the whole photo, at the most
    looked_for: int = 20  # the labels that are most like some patch
    regions_a_label: int = 3
    overlap: float = 0.6  # a box is joined to a better one if its IoU with that is above this


class FoundRegions(Windows):
    def __init__(
        self,
        settings: RegionSettings,
        objects: list[str],
        attributes: list[str],
        device: torch.device | None = None,
    ) -> None:
        super().__init__(WindowSettings(settings.model), objects, attributes, device)
        self.finding, self.locator = settings, shipped_locator()
        self.kind = replace(self.kind, source={"name": SOURCE, **asdict(settings)})

    @classmethod
    def for_kind(cls, kind: FeatureKind) -> Self:
        return cls(stored_settings(kind, RegionSettings), kind.objects, kind.attributes)

    def from_tower(
        self, ids: Sequence[str], sizes: Sequence[tuple[int, int]], whole: Tensor, patches: Tensor
    ) -> Iterator[ImageFeatures]:
        kept, places = self.settings.objects_kept, centres(patches.shape[1])
        reach = 0.5 / self.vision.grid  # so that the smallest box holds a patch
        for i, directions in enumerate(torch.from_numpy(self.vision.directions(patches))):
            boxes, scores, labels = self._things(directions)
            inside = ((places >= boxes[:, None, :2] - reach) & (places <= boxes[:, None, 2:] + reach)).all(
                dim=2
            )
            vectors = F.normalize(
                torch.cat([whole[i, None], self.vision.pool(patches[i, None], inside)[0]]), dim=-1
            )
            scene_scores, scene_labels = self._best(vectors[:1], self.objects, kept)
            attribute_scores, attribute_ids = self._best(
                vectors, self.attributes, self.settings.attributes_kept
            )
            image = ImageFeatures(
                id=ids[i],
                size=np.array(sizes[i]),
                global_feature=vectors[0].numpy(),
                features=vectors.numpy(),
                boxes=np.vstack([(0, 0, 1, 1), boxes]),
                object_ids=np.vstack([scene_labels, labels]),
                object_scores=np.vstack(
                    [scene_scores / 10, scores]
                ),  # so that a thing's own region comes first
                attribute_ids=attribute_ids,
                attribute_scores=attribute_scores,
            )
            yield as_stored(image)

    def _things(self, patches: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Boxes [K, 4], and the scores and ids of each one's best labels."""
        settings = self.finding
        likeness = self.locator.likeness(patches, self.objects).topk(min(3, len(patches))).values.mean(dim=1)
        asked = likeness.topk(min(settings.looked_for, len(likeness))).indices
        found = self.locator.find(patches, self.objects[asked])
        boxes, shares = found.best(settings.regions_a_label)
        scores = found.present.sigmoid()[:, None] * (shares / shares[:, :1]).clamp(max=1)
        same = overlap(boxes.flatten(0, 1)[:, None], boxes.flatten(0, 1)) > settings.overlap
        chosen: list[int] = []
        for at in scores.flatten().argsort(descending=True, stable=True).tolist():
            if len(chosen) < settings.regions - 1 and scores.flatten()[at] > 0 and not same[at, chosen].any():
                chosen.append(at)
        by_label = (same[chosen].unflatten(1, scores.shape) * scores).amax(dim=2)
        best, which = by_label.topk(min(self.settings.objects_kept, len(asked)))
        return boxes.flatten(0, 1)[chosen], best, asked[which].masked_fill(best == 0, NO_LABEL)
