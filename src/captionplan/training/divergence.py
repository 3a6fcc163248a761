"""Noticing that a stage's numbers are no longer finite, without waiting for a GPU at each step."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from captionplan.runtime.ranks import SharedError


class DivergedError(SharedError):
    def __init__(self, stage: str, fault: str) -> None:
        super().__init__(
            f"The {stage} {fault}. Lower {stage}.lr or set {stage}.clip_norm, and add --overwrite."
        )


class Fault(NamedTuple):
    step: int
    only_gradient: bool  # or else the loss too
    images: list[int]


class FiniteSteps:
    """What each batch since the last look came to. It stays on the device until then."""

    def __init__(self) -> None:
        self.batches: list[tuple[int, Tensor, Tensor, Tensor | None]] = []
        self.bad_gradient: Tensor | None = None

    def __len__(self) -> int:
        return len(self.batches)

    def note_gradient(self, model: nn.Module) -> Tensor:
        """1 if it is not finite, and otherwise 0."""
        gradients = [weights.grad for weights in model.parameters() if weights.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients).to(next(model.parameters()).device)
        self.bad_gradient = (~norm.isfinite()).float()
        return self.bad_gradient

    def note_loss(self, loss: Tensor, images: Tensor, step: int) -> None:
        self.batches.append((step, images, loss.detach(), self.bad_gradient))
        self.bad_gradient = None

    def first_fault(self) -> Fault | None:
        """The batches are then forgotten."""
        batches, self.batches = self.batches, []
        for step, images, loss, bad_gradient in batches:
            if not (finite := bool(loss.isfinite())) or bad_gradient:
                return Fault(step, finite, images.tolist())
        return None
