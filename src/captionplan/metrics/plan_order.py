"""How well one order of an image's regions agrees with the order in which its captions mention them."""

import torch
from torch import Tensor
from torchmetrics import Metric

from captionplan.data.batch import NO_REGION, Plans


class PlanOrder(Metric):
    """Two shares, each left out if no caption can show it.

    `pairs`: of the pairs of regions that one caption mentions, those ranked in the caption's order.
    `first`: of the captions that mention anything, those whose first mention is ranked first of all regions.
    """

    higher_is_better = True
    full_state_update = False

    right: Tensor
    asked: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("right", torch.zeros(2, dtype=torch.long), dist_reduce_fx="sum")
        self.add_state("asked", torch.zeros(2, dtype=torch.long), dist_reduce_fx="sum")

    def update(self, ranks: Tensor, mentions: Plans) -> None:
        """`ranks` [B, N] is each region's place in the order, which was made without seeing a caption."""
        real = mentions.regions != NO_REGION
        ranked = ranks[mentions.image].gather(1, mentions.regions.clamp(min=0))
        pairs = (real[:, :, None] & real[:, None, :]).triu(diagonal=1)
        in_order = pairs & (ranked[:, :, None] < ranked[:, None, :])
        self.right += torch.stack([in_order.sum(), (real & (ranked == 0))[:, :1].sum()])
        self.asked += torch.stack([pairs.sum(), real[:, :1].sum()])

    def compute(self) -> dict[str, Tensor]:
        counts = zip(("pairs", "first"), self.right, self.asked, strict=True)
        return {name: right.double() / asked for name, right, asked in counts if asked}
