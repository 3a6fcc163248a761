"""How a captioner first reads its regions, and the relations between them."""

import math

import torch
from torch import Tensor, nn

from captionplan.data.batch import Regions
from captionplan.models.captioner import RegionConfig, Sizes
from captionplan.models.layers.transformer import Dropout
from captionplan.runtime.errors import InputError
from captionplan.runtime.linear import Linear
from captionplan.vision.image import PREDICATES

# How every captioner first reads its regions, so that all can be given the same inputs.
# Shapes: B images, N regions, D width.


class RegionProjection(nn.Module):
    def __init__(self, config: RegionConfig, sizes: Sizes) -> None:
        super().__init__()
        self.dropout = Dropout(config.feature_dropout)
        self.project = Linear(sizes.features, config.width)
        self.boxes = Linear(6, config.width, bias=False) if config.boxes else None
        self.scene = Linear(sizes.global_feature, config.width, bias=False) if config.global_feature else None
        self.norm = nn.LayerNorm(config.width)

    def forward(self, regions: Regions) -> Tensor:
        """[B, N, D]"""
        return self.norm(self.visual(regions))

    def visual(self, regions: Regions) -> Tensor:
        """HS-PLAN's Eq 2."""
        visual = self.project(self.dropout(regions.features))
        if self.boxes is not None:
            extras = torch.stack([regions.areas, regions.confidence], dim=-1)
            visual = visual + self.boxes(2 * torch.cat([regions.boxes, extras], dim=-1) - 1)
        if self.scene is not None:
            visual = visual + self.scene(self.dropout(regions.global_feature))[:, None]
        return visual.relu()


class GlobalProjection(nn.Sequential):
    """The same for the whole image's feature."""

    def __init__(self, width: int, dropout: float, sizes: Sizes) -> None:
        super().__init__(
            Dropout(dropout), Linear(sizes.global_feature, width), nn.ReLU(), nn.LayerNorm(width)
        )


def mean_region(states: Tensor, mask: Tensor) -> Tensor:
    """[B, N, D] to [B, D]"""
    return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


# Relations between an image's regions: a scene graph's, or the spatial ones of Yao et al. (ECCV 2018).
# Shapes: B images, N regions, E edges (padded).

NONE = -1
INSIDE, COVERS, OVERLAPS, FIRST_DIRECTION = range(4)
DIRECTIONS = 8
KINDS = {"spatial": FIRST_DIRECTION + DIRECTIONS, "scene": PREDICATES}  # of relation, by `model.graph`

OVERLAP = 0.5  # intersection over union
FAR = 0.5  # of the image's diagonal


def spatial_relations(regions: Regions) -> Tensor:
    """[B, N, N] how region `j` stands to region `i`, at [i, j]. NONE if they are far apart."""
    own, other = regions.boxes[:, :, None], regions.boxes[:, None]
    corners = own[..., :2].maximum(other[..., :2]), own[..., 2:].minimum(other[..., 2:])
    shared = (corners[1] - corners[0]).clamp(min=0).prod(dim=-1)
    union = regions.areas[:, :, None] + regions.areas[:, None] - shared
    inside = ((other[..., :2] >= own[..., :2]) & (other[..., 2:] <= own[..., 2:])).all(dim=-1)

    offsets = _offsets(regions)
    turns = torch.atan2(offsets[..., 1], offsets[..., 0]) / (2 * math.pi)
    kinds = FIRST_DIRECTION + (turns * DIRECTIONS).floor().long() % DIRECTIONS
    kinds = kinds.masked_fill(offsets.norm(dim=-1) > FAR * math.sqrt(2), NONE)
    kinds = kinds.masked_fill(shared >= OVERLAP * union, OVERLAPS)
    kinds = kinds.masked_fill(inside.mT, COVERS).masked_fill(inside, INSIDE)

    real = regions.mask & (regions.areas > 0)
    itself = torch.eye(real.shape[1], dtype=torch.bool, device=real.device)
    return kinds.masked_fill(itself | ~(real[:, :, None] & real[:, None]), NONE)


def nearest_edges(regions: Regions, each: int) -> Tensor:
    """[B, E, 3] subject, object and kind: every region's spatial relations to the `each` nearest others."""
    kinds = spatial_relations(regions)
    distances = _offsets(regions).norm(dim=-1).masked_fill(kinds == NONE, torch.inf)
    objects = distances.argsort(dim=2, stable=True)[..., :each]
    subjects = torch.arange(kinds.shape[1], device=kinds.device)[:, None].expand_as(objects)
    edges = torch.stack([subjects, objects, kinds.gather(2, objects)], dim=-1).flatten(1, 2)
    return edges.masked_fill(edges[..., 2:] == NONE, NONE)


def scene_edges(regions: Regions) -> Tensor:
    """[B, E, 3] subject, object and predicate."""
    if regions.relations is None:
        raise InputError("This model reads scene graphs. Give it a dataset from `prepare --scene-graphs`.")
    return regions.relations


def scene_relations(regions: Regions) -> Tensor:
    """[B, N, N] the same as a table. Of a pair's several predicates it keeps the last in number."""
    subjects, objects, predicates = scene_edges(regions).unbind(-1)
    images, slots = regions.mask.shape
    table = predicates.new_full((images, slots * slots), NONE)
    cells = (subjects * slots + objects).clamp(min=0)
    return table.scatter_reduce(1, cells, predicates, "amax").view(images, slots, slots)


def _offsets(regions: Regions) -> Tensor:
    """[B, N, N, 2] from the centre of `i` to that of `j`."""
    centres = (regions.boxes[..., :2] + regions.boxes[..., 2:]) / 2
    return centres[:, None] - centres[:, :, None]
