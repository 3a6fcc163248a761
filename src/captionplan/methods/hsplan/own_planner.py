"""A user's planner in the pointer's place. It scores regions, and the plan is those above 0, best first.

Shapes: B images, N regions, S plans, M steps.
"""

import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.batch import Plans, Regions
from captionplan.data.plans import NO_REGION
from captionplan.errors import InputError
from captionplan.methods.hsplan.plans import UNPLACED, places, with_stop, with_tail
from captionplan.models.captioner import Sizes
from captionplan.plugins import resolve


def find_planner(name: str) -> Any:
    if ":" not in name:
        raise InputError(f"model.planner is {name!r}. Give `your.module:name`, as in docs/extending.md.")
    found = resolve("model.planner", name, {})
    if not callable(found) or (isinstance(found, type) and not learns(found)):
        raise InputError(f"{name} is not a planner. Give a function of `regions`, or an nn.Module's class.")
    return found


def learns(planner: Any) -> bool:
    return isinstance(planner, type) and issubclass(planner, nn.Module)


class OwnPlanner(nn.Module):
    def __init__(self, name: str, sizes: Sizes, stops: bool) -> None:
        super().__init__()
        self.name, self.stops, found = name, stops, find_planner(name)
        self.learns = learns(found)
        if self.learns and list(inspect.signature(found.__init__).parameters)[1:2] in ([], ["args"]):
            raise InputError(f"{name} needs an __init__(self, sizes). See docs/extending.md.")
        self.planner = found(sizes) if self.learns else found
        if self.learns and not list(self.parameters()):
            raise InputError(f"{name} has no weights to learn. Write it as a plain function of `regions`.")

    def scores(self, regions: Regions) -> Tensor:
        scores = self.planner(regions)
        if not (isinstance(scores, Tensor) and scores.shape == regions.mask.shape):
            raise InputError(f"{self.name} has to give a tensor [images, regions], with a score for each.")
        if not scores.is_floating_point() or scores[regions.mask].isnan().any():
            raise InputError(f"{self.name} has to give floating-point scores, and no NaN or list of regions.")
        return scores.float().masked_fill(~regions.mask, -torch.inf)

    @torch.no_grad()
    def forward(self, regions: Regions, may_stop: bool = True) -> Plans:
        scores, order = self.scores(regions).sort(dim=1, descending=True, stable=True)
        ended = ~(scores > 0) if self.stops and may_stop else ~regions.mask.gather(1, order)
        return Plans(order.masked_fill(ended, NO_REGION), torch.arange(len(order), device=order.device))

    def log_likelihood(self, semantic: Tensor, regions: Regions, mentions: Plans) -> Tensor:
        """[S] under Plackett and Luce: each step is a softmax over what is left, where stopping scores 0."""
        if not self.learns:
            return semantic.new_zeros(len(mentions.image))
        if inspect.ismethod(getattr(self.planner, "loss", None)):
            if (losses := self.planner.loss(regions, mentions)).shape != mentions.image.shape:
                raise InputError(
                    f"{self.name}.loss has to give one number for each plan, and not their mean."
                )
            return -losses
        stop = regions.mask.shape[1]
        targets = (with_stop(mentions, stop) if self.stops else with_tail(mentions, regions)).regions
        scores = F.pad(self.scores(regions), (0, 1), value=0 if self.stops else -torch.inf)[mentions.image]
        placed, steps = (
            places(targets, stop + 1)[:, None],
            torch.arange(targets.shape[1], device=scores.device),
        )
        taken = (placed != UNPLACED) & (placed < steps[:, None])  # [S, M, N + 1]
        logits = torch.where(taken, -torch.inf, scores[:, None]).masked_fill(
            targets[..., None] == NO_REGION, 0
        )
        return -F.cross_entropy(logits.mT, targets, ignore_index=NO_REGION, reduction="none").sum(dim=1)
