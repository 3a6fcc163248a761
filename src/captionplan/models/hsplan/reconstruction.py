"""Semantic reconstruction (Eq 2-5): each region attends over its own label words.

Shapes: B images, N regions, K label words a region, D width.
"""

import torch
from torch import Tensor, nn

from captionplan.data.batch import Regions
from captionplan.data.image import NO_LABEL
from captionplan.models.captioner import Sizes
from captionplan.models.layers.dropout import Dropout


class LabelAttention(nn.Module):
    def __init__(self, labels: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(labels, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)  # or the unscaled Eq 3 starts saturated
        self.mix = nn.Linear(width, width)

    def forward(self, visual: Tensor, labels: Tensor) -> Tensor:
        """What Eq 5 adds to `visual` [B, N, D], given `labels` [B, N, K]."""
        absent = labels == NO_LABEL
        words = self.embedding(labels.masked_fill(absent, 0))
        similarity = (words * visual[:, :, None]).sum(dim=-1)
        # A finite floor, and zeroing afterwards, keep a region with no labels from giving NaN.
        similarity = similarity.masked_fill(absent, torch.finfo(similarity.dtype).min)
        weights = similarity.softmax(dim=-1).masked_fill(absent, 0)  # Eq 3
        return self.mix((weights[..., None] * words).sum(dim=2)).relu()  # Eq 4


class Reconstruction(nn.Module):
    """Without `use_labels` it is the plain projection of Table 3's base row."""

    def __init__(
        self, sizes: Sizes, width: int, dropout: float, use_labels: bool, use_boxes: bool, use_global: bool
    ) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.project = nn.Linear(sizes.features, width)
        self.boxes = nn.Linear(6, width, bias=False) if use_boxes else None
        self.scene = nn.Linear(sizes.global_feature, width, bias=False) if use_global else None
        self.labels = LabelAttention(sizes.labels, width) if use_labels else None
        self.norm = nn.LayerNorm(width)

    def forward(self, regions: Regions) -> Tensor:
        """The semantic features [B, N, D]."""
        visual = self.project(self.dropout(regions.features))
        if self.boxes is not None:
            extras = torch.stack([regions.areas, regions.confidence], dim=-1)
            visual = visual + self.boxes(2 * torch.cat([regions.boxes, extras], dim=-1) - 1)
        if self.scene is not None:
            visual = visual + self.scene(self.dropout(regions.global_feature))[:, None]
        visual = visual.relu()  # Eq 2
        if self.labels is None:
            return self.norm(visual)
        return self.norm(visual + self.labels(visual, regions.labels))  # Eq 5
