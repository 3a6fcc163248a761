"""Making a beam search write given words in a given order (Anderson et al., EMNLP 2017).

A hypothesis is in a state, which counts the wanted words that it has written. Each state has a beam of its
own, or those that have paid for an unlikely word would lose to those that put it off.

Shapes: R rows, S states, C hypotheses a row, V words.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from captionplan.data.vocabulary import EOS, UNK

FORBIDDEN = -1


class Slot(NamedTuple):
    words: Collection[int]  # any of these fills it, and UNK may be one
    at_once: bool = False  # straight after the slot before, as "light" after "traffic"
    banned: Collection[int] = ()  # while it waits


class InOrder:
    def __init__(self, rows: Sequence[Sequence[Slot]], vocabulary: int, device: torch.device) -> None:
        """Rows with fewer slots start in a later state, so that all end in the last."""
        last = max(map(len, rows))
        moves = torch.arange(last + 1)[None, :, None].repeat(len(rows), 1, vocabulary)
        moves[:, :, UNK] = moves[:, :last, EOS] = FORBIDDEN
        for table, slots in zip(moves, rows, strict=True):
            for state, slot in enumerate(slots, last - len(slots)):
                table[state, slice(None) if slot.at_once else list(slot.banned)] = FORBIDDEN
                table[state, list(slot.words)] = state + 1
        self.moves, self.last = moves.to(device), last  # [R, S, V] the state that each word leads to
        self.states = torch.tensor([[last - len(slots)] for slots in rows], device=device)  # [R, C]

    def pick(self, totals: Tensor, beam: int) -> tuple[Tensor, Tensor]:
        """Each state's best `totals` [R, C, V]: their values, and their places in a flattened row."""
        rows = torch.arange(len(totals), device=totals.device)
        leads_to, totals = self.moves[rows[:, None], self.states].flatten(1), totals.flatten(1)
        states, beam = range(self.last + 1), min(beam, totals.shape[1])
        scores, choices = zip(
            *(totals.masked_fill(leads_to != state, -torch.inf).topk(beam) for state in states), strict=True
        )
        self.states = rows.new_tensor(states).repeat_interleave(beam).expand(len(rows), -1)
        return torch.cat(scores, dim=1), torch.cat(choices, dim=1)

    @property
    def satisfied(self) -> Tensor:
        """[R, C] of the hypotheses last picked."""
        return self.states == self.last

    def keep(self, rows: Tensor) -> None:
        self.moves, self.states = self.moves[rows], self.states[rows]
