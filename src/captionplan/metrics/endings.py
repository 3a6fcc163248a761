"""How often captions stop mid-phrase, as in "a dog with a". SCST can learn to, since CIDEr-D rewards it."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric

DANGLING = frozenset(
    "a an the this his her its their and or is are while "  # noqa: SIM905
    "with in on of at to for from by into onto near".split()
)


class BadEndings(Metric):
    higher_is_better = False
    full_state_update = False

    bad: Tensor
    captions: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("bad", torch.tensor(0), dist_reduce_fx="sum")
        self.add_state("captions", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, captions: Sequence[Sequence[str]]) -> None:
        self.bad += sum(not words or words[-1] in DANGLING for words in captions)
        self.captions += len(captions)

    def compute(self) -> Tensor:
        return self.bad.double() / self.captions
