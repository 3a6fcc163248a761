"""The planner protocol, for HS-PLAN's `model.planner`. See docs/extending.md."""

from typing import Protocol

from torch import Tensor

from captionplan.data.batch import Regions


class Planner(Protocol):
    """A function, or an `nn.Module` that is built as `Planner(sizes)` and learns.

    One that learns may have `loss(regions, plans)`, which gives a loss for each of the references' plans.
    """

    def __call__(self, regions: Regions) -> Tensor:
        """[B, N] a score for each region. The plan is the regions above 0, the highest first."""
