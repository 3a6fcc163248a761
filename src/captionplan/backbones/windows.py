"""SigLIP 2 as a source of labelled regions: the whole photo, and a grid of windows that overlap.

The tower's own head pools each window's patches, so a region lies in the text tower's space, and its
labels are the nearest texts.
Shapes: B photos, P patches, N regions, Q queries, D the towers' width.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from captionplan.backbones.base import PHOTOS_A_BATCH, stored_settings
from captionplan.backbones.siglip2 import MODEL, TextTower, VisionTower
from captionplan.data.features import as_stored, only_regions
from captionplan.data.image import FeatureKind, ImageFeatures

SOURCE = "siglip2"
OBJECT_PROMPT = "a photo of a {}."


@dataclass(frozen=True)
class WindowSettings:
    model: str = MODEL
    windows: int = 3  # across, and down
    window_patches: int = 6  # a window's side, where the photo's is 14
    objects_kept: int = 5
    attributes_kept: int = 3


class Windows:
    def __init__(
        self,
        settings: WindowSettings,
        objects: list[str],
        attributes: list[str],
        device: torch.device | None = None,
    ) -> None:
        self.settings = settings
        self.vision = VisionTower(settings.model, device)
        self.batch_size = PHOTOS_A_BATCH[self.vision.device.type]
        self.inside, self.boxes = _layout(self.vision.grid, settings)

        self.text = TextTower(settings.model, device)
        self.objects = self.text.embed_cached([OBJECT_PROMPT.format(name) for name in objects])
        self.attributes = self.text.embed_cached(attributes)

        width = self.vision.width
        self.kind = FeatureKind({"name": SOURCE, **asdict(settings)}, width, width, objects, attributes)

    @classmethod
    def for_kind(cls, kind: FeatureKind) -> Self:
        """The backbone that makes more features of `kind`."""
        return cls(stored_settings(kind, WindowSettings), kind.objects, kind.attributes)

    def shrink(self, photo: Image.Image) -> Image.Image:
        return self.vision.shrink(photo)

    def read(self, photos: Mapping[str, Image.Image]) -> Iterator[ImageFeatures]:
        whole, patches = self.vision.encode(list(photos.values()))
        return self.from_tower(list(photos), [photo.size for photo in photos.values()], whole, patches)

    def from_tower(
        self, ids: Sequence[str], sizes: Sequence[tuple[int, int]], whole: Tensor, patches: Tensor
    ) -> Iterator[ImageFeatures]:
        """From the vision tower's outputs, [B, D] and [B, P, D], to each photo's regions."""
        windows = self.vision.pool(patches, self.inside)
        vectors = F.normalize(torch.cat([whole[:, None], windows], dim=1), dim=-1)
        object_scores, object_ids = self._best(vectors, self.objects, self.settings.objects_kept)
        attribute_scores, attribute_ids = self._best(vectors, self.attributes, self.settings.attributes_kept)
        for i, image_id in enumerate(ids):
            image = ImageFeatures(
                id=image_id,
                size=np.array(sizes[i]),
                global_feature=vectors[i, 0].numpy(),
                features=vectors[i].numpy(),
                boxes=self.boxes,
                object_ids=object_ids[i],
                object_scores=object_scores[i],
                attribute_ids=attribute_ids[i],
                attribute_scores=attribute_scores[i],
            )
            yield as_stored(image)

    def look_for(self, photo: Image.Image, thing: str) -> tuple[ImageFeatures, float]:
        """The one region that is most like `thing`, and the score that `thing` would have as a label."""
        (image,) = self.read({"": photo})
        queries = torch.cat([self.objects, self.text.embed_cached([OBJECT_PROMPT.format(thing)])])
        scores = self._scores(torch.from_numpy(image.features).float(), queries)[:, -1]
        return only_regions(image, [int(scores.argmax())]), float(scores.max())

    def _best(self, vectors: Tensor, queries: Tensor, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Scores and ids [B, N, count] of each region's best queries."""
        best = self._scores(vectors, queries).topk(min(count, len(queries)))
        return best.values.numpy(), best.indices.numpy()

    def _scores(self, vectors: Tensor, queries: Tensor) -> Tensor:
        """[..., Q] a softmax over the queries.

        With their common direction removed and their lengths made equal, broad words such as "man" can
        compete with narrow ones.
        """
        centred = queries - queries.mean(dim=0)
        equalised = F.normalize(centred, dim=-1) * centred.norm(dim=-1).mean()
        return (self.text.logit_scale * vectors @ equalised.T).softmax(dim=-1)


def _layout(grid: int, settings: WindowSettings) -> tuple[Tensor, np.ndarray]:
    """Which patches lie in each window [N - 1, P], and the regions' boxes [N, 4], the whole photo's first."""
    side = settings.window_patches
    starts = np.linspace(0, grid - side, settings.windows).round().astype(int).tolist()
    corners = [(left, top, left + side, top + side) for top in starts for left in starts]
    inside = torch.zeros(len(corners), grid, grid, dtype=torch.bool)
    for window, (left, top, right, bottom) in zip(inside, corners, strict=True):
        window[top:bottom, left:right] = True
    return inside.flatten(1), np.array([(0, 0, grid, grid), *corners]) / grid
