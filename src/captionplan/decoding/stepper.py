"""What every search needs from a model, and the distribution that they all draw from.

Shapes: R rows (images), C hypotheses a row (beams or samples), V words in the vocabulary.
"""

from typing import Protocol

import torch
from torch import Tensor

from captionplan.data.vocabulary import BOS, EOS, PAD, UNK

STEPS_A_LOOK = {"cpu": 1, "cuda": 4}


class Stepper(Protocol):
    """A decoder part-way through some captions. It owns its cache, and starts with one hypothesis a row."""

    @property
    def rows(self) -> int: ...

    @property
    def device(self) -> torch.device: ...

    def step(self, words: Tensor) -> Tensor:
        """Read the last words [R, C] and give logits [R, C, V] for the next."""

    def keep(self, rows: Tensor, parents: Tensor) -> None:
        """Go on with `rows` [R'] only, whose hypotheses are now copies of their `parents` [R', C']."""


def may_look(step: int, device: torch.device) -> bool:
    """Whether to see now what has ended. On a GPU that waits for the device, and costs more than a step."""
    return step % STEPS_A_LOOK[device.type] == 0


def first_step(stepper: Stepper, unknown: bool = False) -> Tensor:
    """Log-probabilities [R, 1, V] of the first word."""
    starts = torch.full((stepper.rows, 1), BOS, device=stepper.device)
    return word_log_probs(stepper.step(starts), first=True, unknown=unknown)


def word_log_probs(logits: Tensor, first: bool | Tensor = False, unknown: bool = False) -> Tensor:
    """The distribution over what a caption may hold: no special token, and no end before the `first` word.

    SCST scores its samples through this too, so its gradient is that of the distribution it sampled.
    With `unknown`, UNK is left in, to stand for a word that a person typed.
    """
    logits = logits.to(torch.float32, copy=True)
    for special in (PAD, BOS) if unknown else (PAD, BOS, UNK):
        logits[..., special] = -torch.inf
    if isinstance(first, Tensor):
        logits[..., EOS].masked_fill_(first, -torch.inf)
    elif first:
        logits[..., EOS] = -torch.inf
    return logits.log_softmax(dim=-1)
