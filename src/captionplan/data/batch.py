"""The tensors that models read.

Shapes: B images, N regions (padded), S captions in the batch, T words (padded), M mentions (padded).
"""

from collections import namedtuple
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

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
        regions = cls(
            features=features,
            global_feature=global_feature,
            mask=ranks < slots,
            boxes=padded([image.boxes for image in images], 0),
            confidence=padded([confidence(image) for image in images], 0).float(),
            ranks=ranks,
            labels=padded([bag(image) for image in images], NO_LABEL).long(),
        )
        graphs = [image.relations for image in images if image.relations is not None]
        return RelatedRegions(*regions, padded(graphs, NO_REGION).long()) if graphs else regions


if TYPE_CHECKING:

    class RelatedRegions(Regions):
        relations: Tensor

        def __new__(cls, *fields: Tensor) -> Self: ...

else:

    class RelatedRegions(namedtuple("RelatedRegions", [*Regions._fields, "relations"]), Regions):
        """With a scene graph's `relations` [B, E, 3]: subject, object and predicate, or NO_REGION.

        It is a class apart, since a network may unpack `Regions` into its seven fields.
        """


class Captions(NamedTuple):
    words: Tensor  # [S, T] ending in EOS unless cut short, then PAD
    image: Tensor  # [S]

    def packing(self, images: int) -> Packing:
        return Packing.of(self.words != PAD, self.image, images)

    def lengths(self) -> Tensor:
        """[S], on the CPU."""
        return (self.words != PAD).sum(dim=1).cpu()

    def targets(self) -> Tensor:
        """[words] without the padding."""
        return self.words[self.words != PAD]

    def reworded(self, words: Tensor) -> "Captions":
        """With other words, as many in each caption."""
        return Captions(words, self.image)


@dataclass(frozen=True)
class Packed:
    """What is worked out about some captions on the CPU. It is no tuple, so no library takes it apart."""

    packing: Packing
    lengths: Tensor  # which stay on the CPU

    @classmethod
    def of(cls, captions: Captions, images: int) -> Self:
        return cls(captions.packing(images), captions.lengths())

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Lightning moves a batch through this."""
        return self._each(lambda tensor: tensor.to(*args, **kwargs))

    def pin_memory(self) -> Self:
        return self._each(Tensor.pin_memory)

    def _each(self, change: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, packing=apply_to_collection(self.packing, Tensor, change))

    def attached_to(self, captions: Captions) -> Captions:
        attached = _PackedCaptions(*captions)
        attached.packed = self
        return attached


class _PackedCaptions(Captions):
    """Captions that answer without waiting for a GPU. A copy loses `packed`, and works things out again."""

    packed: Packed | None = None

    def packing(self, images: int) -> Packing:
        return self.packed.packing if self.packed else super().packing(images)

    def lengths(self) -> Tensor:
        return self.packed.lengths if self.packed else super().lengths()

    def targets(self) -> Tensor:
        return self.words[self.packed.packing[:2]] if self.packed else super().targets()

    def reworded(self, words: Tensor) -> Captions:
        plain = super().reworded(words)
        return self.packed.attached_to(plain) if self.packed else plain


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
    packed: Packed | None = None  # of `captions`

    def with_packing(self) -> "Batch":
        """For a step, once the batch is on its device."""
        return (
            self._replace(captions=self.packed.attached_to(self.captions), packed=None)
            if self.packed
            else self
        )

    def owns(self, image: Tensor) -> Tensor:
        return (image >= 0) & (image < len(self.images))
