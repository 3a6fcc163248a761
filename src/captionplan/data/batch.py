"""The tensors that models read.

Shapes: B images, N regions (padded), S captions in the batch, T words (padded), M mentions (padded).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from torch import Tensor

from captionplan.data.image import NO_LABEL, FeatureKind, ImageFeatures, confidence, confidence_ranks
from captionplan.data.packing import Packing
from captionplan.data.padding import padded
from captionplan.data.plans import NO_REGION as NO_REGION
from captionplan.data.plans import Plans
from captionplan.data.vocabulary import PAD


class Scaling(NamedTuple):
    """Feature means and spreads on the training split. A checkpoint keeps the ones it was trained with."""

    mean: Tensor  # [W]
    spread: Tensor  # [W]
    global_mean: Tensor  # [G]
    global_spread: Tensor  # [G]

    @classmethod
    def measure(cls, images: Sequence[ImageFeatures]) -> Self:
        def moments(rows: np.ndarray) -> tuple[Tensor, Tensor]:
            spread, mean = torch.std_mean(torch.from_numpy(rows).float(), dim=0, correction=0)
            # The floor keeps a dimension that hardly varies from being blown up into noise.
            return mean, spread.clamp(min=0.1 * spread.mean().item() or 1)

        regions = moments(np.concatenate([image.features for image in images]))
        return cls(*regions, *moments(np.stack([image.global_feature for image in images])))


class Regions(NamedTuple):
    features: Tensor  # [B, N, W]
    global_feature: Tensor  # [B, G]
    mask: Tensor  # [B, N] True for a real region
    boxes: Tensor  # [B, N, 4]
    confidence: Tensor  # [B, N]
    ranks: Tensor  # [B, N] place in confidence order; padding comes last
    labels: Tensor  # [B, N, K] ids in one list, objects and then attributes, or NO_LABEL
    relations: Tensor | None = None  # [B, E, 3] a scene graph's subject, object and predicate, or NO_REGION

    @property
    def areas(self) -> Tensor:
        """[B, N] as fractions of the image."""
        return (self.boxes[..., 2:] - self.boxes[..., :2]).prod(dim=-1)

    @classmethod
    def of(
        cls, images: Sequence[ImageFeatures], kind: FeatureKind, scaling: Scaling | None = None
    ) -> "Regions":
        def bag(image: ImageFeatures) -> np.ndarray:
            ids = image.attribute_ids
            return np.hstack([image.object_ids, np.where(ids == NO_LABEL, NO_LABEL, ids + len(kind.objects))])

        features = padded([image.features for image in images], 0).float()
        global_feature = padded([image.global_feature for image in images], 0).float()
        if scaling is not None:
            features = (features - scaling.mean) / scaling.spread
            global_feature = (global_feature - scaling.global_mean) / scaling.global_spread
        slots = features.shape[1]
        ranks = padded([confidence_ranks(image) for image in images], slots)
        graphs = [image.relations for image in images if image.relations is not None]
        return cls(
            features=features,
            global_feature=global_feature,
            mask=ranks < slots,
            boxes=padded([image.boxes for image in images], 0),
            confidence=padded([confidence(image) for image in images], 0).float(),
            ranks=ranks,
            labels=padded([bag(image) for image in images], NO_LABEL).long(),
            relations=padded(graphs, NO_REGION).long() if graphs else None,
        )


@dataclass(frozen=True)
class Captions:
    """It unpacks as `words, image`. The loader makes it `packed`, so no step waits for a GPU to count."""

    words: Tensor  # [S, T] ending in EOS unless cut short, then PAD
    image: Tensor  # [S]
    _packing: Packing | None = None
    _lengths: Tensor | None = None  # which stay on the CPU

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.words, self.image))

    def packed(self, images: int) -> Self:
        return replace(self, _packing=self.packing(images), _lengths=self.lengths())

    def packing(self, images: int) -> Packing:
        return self._packing or Packing.of(self.words != PAD, self.image, images)

    def lengths(self) -> Tensor:
        """[S], on the CPU."""
        return (self.words != PAD).sum(dim=1).cpu() if self._lengths is None else self._lengths

    def targets(self) -> Tensor:
        """[words] without the padding."""
        return self.words[self._packing[:2] if self._packing else self.words != PAD]

    def reworded(self, words: Tensor) -> Self:
        """With other words, as many in each caption."""
        return replace(self, words=words)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Lightning moves a batch through this."""
        return self._each(lambda tensor: tensor.to(*args, **kwargs))

    def pin_memory(self) -> Self:
        return self._each(Tensor.pin_memory)

    def _each(self, change: Callable[[Tensor], Tensor]) -> Self:
        packing = apply_to_collection(self._packing, Tensor, change)
        return replace(self, words=change(self.words), image=change(self.image), _packing=packing)


class Trees(NamedTuple):
    """Positions in the batch's captions. A class is NO_CLASS for what is too rare to have one."""

    phrases: Tensor  # [noun phrases, 4] caption, start, end, class
    merges: Tensor  # [merges, 6] caption, start, connector start, connector end, end, the connector's class


class Share(NamedTuple):
    """Where a rank's images lie in the whole batch, which is the same on any number of ranks."""

    images: int  # in the whole batch
    captions: int
    first_image: int = 0
    first_caption: int = 0
    weight: int = 1  # the number of ranks, since DDP averages over them; 0 for a rank that was dealt nothing

    def mean(self, total: Tensor, count: int) -> Tensor:
        """A sum over this share, as its part of the mean over `count` things in the whole batch."""
        return total * (self.weight / max(count, 1))


class Batch(NamedTuple):
    """CompCap draws its negatives from the whole batch's text, so with `trees` the captions are all of the
    batch's, and those of other ranks' images are numbered outside 0 to B - 1.
    """

    images: Tensor  # [B] positions in the dataset
    regions: Regions
    captions: Captions  # each image's references
    plans: Plans  # their oracle plans
    share: Share
    trees: Trees | None = None  # for CompCap

    def owns(self, image: Tensor) -> Tensor:
        return (image >= 0) & (image < len(self.images))
