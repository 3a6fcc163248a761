"""The tensors that models read: regions, captions, plans and trees."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from lightning_utilities import apply_to_collection
from torch import Tensor

from captionplan.data.vocabulary import PAD
from captionplan.vision.image import NO_LABEL, FeatureKind, ImageFeatures, confidence, confidence_ranks

# From rows of different lengths to one tensor.


def padded(rows: Sequence[np.ndarray], fill: int) -> Tensor:
    """Stack arrays that differ in their first dimension."""
    grid = np.full((len(rows), max(map(len, rows)), *rows[0].shape[1:]), fill, rows[0].dtype)
    for slot, row in zip(grid, rows, strict=True):
        slot[: len(row)] = row
    return torch.from_numpy(grid)


# Real tokens in one flat list, so that no linear layer ever multiplies padding.
# Working one out reads the lengths, which on a GPU means waiting for it. So the loader packs a batch's
# captions, and what only the GPU knows the lengths of stays `padded`.


class Layout(NamedTuple):
    """Where each packed token sits in a padded grid, for the moment that attention needs one."""

    slots: Tensor  # [tokens] row * width + column
    rows: int
    width: int

    @classmethod
    def grouping(cls, owner: Tensor, rows: int) -> Self:
        """Put each token in the row of its `owner` [tokens], keeping their order."""
        counts = torch.bincount(owner, minlength=rows)
        column = owner.argsort(stable=True).argsort() - (counts.cumsum(0) - counts)[owner]
        width = int(counts.max())
        return cls(owner * width + column, rows, width)

    def spread(self, packed: Tensor) -> Tensor:
        """[tokens, D] to [rows, width, D]"""
        grid = packed.new_zeros(self.rows * self.width, packed.shape[1])
        return grid.index_copy_(0, self.slots, packed).view(self.rows, self.width, -1)

    def pack(self, grid: Tensor) -> Tensor:
        """[rows, width, D] to [tokens, D]"""
        return grid.flatten(0, 1).index_select(0, self.slots)


class Packing(NamedTuple):
    """Sequences that are read with teacher forcing, each attending to one row of a memory."""

    sequence: Tensor  # [tokens] which sequence each token is in
    position: Tensor  # [tokens] and where
    by_sequence: Layout  # for self-attention
    by_memory: Layout  # for cross-attention: sequences that share a memory row share its keys and values

    @classmethod
    def of(cls, real: Tensor, memory_row: Tensor, memory_rows: int) -> Self:
        """`real` [S, T] is True up to each sequence's length, and `memory_row` is [S]."""
        sequence, position = real.nonzero(as_tuple=True)
        count, width = real.shape
        by_sequence = Layout(sequence * width + position, count, width)
        return cls(sequence, position, by_sequence, Layout.grouping(memory_row[sequence], memory_rows))

    @classmethod
    def padded(cls, count: int, width: int, device: torch.device) -> Self:
        """Every token, real or not, with a memory row for each sequence."""
        slots = torch.arange(count * width, device=device)
        layout = Layout(slots, count, width)
        return cls(slots // width, slots % width, layout, layout)

    def with_own_rows(self) -> Self:
        """For a memory that has a row for each sequence."""
        return self._replace(by_memory=self.by_sequence)


# Plans as tensors. Only the methods here rearrange one, so that a step's region and word stay together.
# Shapes: S plans, M steps (padded).

NO_REGION = -1

_PADDING = {"regions": NO_REGION, "words": PAD, "scores": 0}  # of the fields that have a value for each step


@dataclass(frozen=True)
class Plans:
    """What captions are to mention, in order."""

    regions: Tensor  # [S, M] NO_REGION for padding, and for a word that is nowhere in particular
    image: Tensor  # [S] which of the batch's images each belongs to
    words: Tensor | None = None  # [S, M] for plans of words, padded with PAD
    scores: Tensor | None = None  # [S, M] the planner's confidence in each step

    @classmethod
    def of(cls, plans: Sequence[np.ndarray], image: Tensor) -> Self:
        return cls(padded(plans, NO_REGION).long(), image)

    def select(self, rows: Tensor) -> Self:
        return replace(self._each(lambda _, steps: steps[rows]), image=self.image[rows])

    def reorder(self, steps: Tensor) -> Self:
        """Step `j` of plan `i` becomes what its step `steps[i, j]` was."""
        return self._each(lambda _, own: own.gather(1, steps))

    def continued(self, regions: Tensor) -> Self:
        """With `regions` [S, M'], which begin with these plans' own. The added steps have no word."""
        return replace(self._resized(regions.shape[1]), regions=regions)

    def where(self, mask: Tensor, other: Self) -> Self:
        """These plans where `mask` [S] is set, and elsewhere `other`'s, which are for the same images."""
        length = max(self.regions.shape[1], other.regions.shape[1])
        theirs = other._resized(length)._steps()
        return self._resized(length)._each(lambda name, own: torch.where(mask[:, None], own, theirs[name]))

    def unique(self) -> tuple[Self, Tensor]:
        """The different plans, and [S] the row that each of these has among them."""
        parts = [self.image[:, None], self.regions, *([] if self.words is None else [self.words])]
        different, rows = torch.cat(parts, dim=1).unique(dim=0, return_inverse=True)
        order = torch.arange(len(rows), device=rows.device)
        firsts = rows.new_empty(len(different)).scatter_reduce(0, rows, order, "amin", include_self=False)
        return self.select(firsts), rows

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Lightning moves a batch through this."""
        moved = self._each(lambda _, steps: steps.to(*args, **kwargs))
        return replace(moved, image=self.image.to(*args, **kwargs))

    def pin_memory(self) -> Self:
        """A DataLoader pins a batch through this."""
        return replace(self._each(lambda _, steps: steps.pin_memory()), image=self.image.pin_memory())

    def __iter__(self) -> Iterator[Tensor]:
        """The captioner protocol lets a network write `regions, image = plans`."""
        return iter((self.regions, self.image))

    def _steps(self) -> dict[str, Tensor]:
        return {name: steps for name in _PADDING if (steps := getattr(self, name)) is not None}

    def _each(self, change: Callable[[str, Tensor], Tensor]) -> Self:
        return replace(self, **{name: change(name, steps) for name, steps in self._steps().items()})

    def _resized(self, length: int) -> Self:
        return self._each(
            lambda name, steps: F.pad(steps, (0, length - steps.shape[1]), value=_PADDING[name])
        )


# The tensors that models read.
# Shapes: B images, N regions (padded), S captions in the batch, T words (padded), M mentions (padded).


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
