"""What every search needs from a model, and the steppers that wrap one: an ensemble, and bans."""

from collections.abc import Collection, Sequence
from typing import Protocol

import torch
from torch import Tensor

from captionplan.data.vocabulary import BOS, EOS, PAD, UNK

# What every search needs from a model, and the distribution that they all draw from.
# Shapes: R rows (images), C hypotheses a row (beams or samples), V words in the vocabulary.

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


def first_step(stepper: Stepper) -> Tensor:
    """Log-probabilities [R, 1, V] of the first word."""
    starts = torch.full((stepper.rows, 1), BOS, device=stepper.device)
    return word_log_probs(stepper.step(starts), first=True)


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
    # On a CPU, fresh memory for so large a table costs more than the arithmetic.
    return torch.log_softmax(
        logits, dim=-1, out=logits if logits.is_cpu and not logits.requires_grad else None
    )


# Several models as one stepper, by the mean of their word probabilities.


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


# Keeping words out of what any search writes.
# Shapes: R rows, C hypotheses a row, V words.

Ban = Sequence[Collection[int]]  # words in a row, each as the ids of its forms


class Banning:
    """A stepper that never offers the word that would complete a ban."""

    def __init__(self, stepper: Stepper, bans: Sequence[Ban]) -> None:
        self.stepper, self.rows, self.device = stepper, stepper.rows, stepper.device
        self.bans = [[torch.tensor(list(ids), device=self.device) for ids in ban] for ban in bans]
        self.written = torch.empty(self.rows, 1, 0, dtype=torch.long, device=self.device)  # [R, C, words]

    def step(self, words: Tensor) -> Tensor:
        self.written = torch.cat([self.written, words[..., None]], dim=2)
        logits = self.stepper.step(words).clone()
        for *before, last in self.bans:
            if len(before) < self.written.shape[2]:
                begun = torch.ones_like(words, dtype=torch.bool)
                for back, ids in enumerate(reversed(before), 1):
                    begun &= torch.isin(self.written[..., -back], ids)
                logits[..., last] = logits[..., last].masked_fill(begun[..., None], -torch.inf)
        return logits

    def keep(self, rows: Tensor, parents: Tensor) -> None:
        self.stepper.keep(rows, parents)
        self.written = self.written[rows[:, None], parents]
