"""Several models as one stepper, by the mean of their word probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor

from captionplan.decoding.stepper import Stepper


class Ensemble:
    def __init__(self, members: Sequence[Stepper]) -> None:
        self.members = members
        self.rows, self.device = members[0].rows, members[0].device

    def step(self, words: Tensor) -> Tensor:
        return torch.stack(
            [member.step(words).float().log_softmax(dim=-1) for member in self.members]
        ).logsumexp(0)

    def keep(self, rows: Tensor, parents: Tensor) -> None:
        for member in self.members:
            member.keep(rows, parents)
