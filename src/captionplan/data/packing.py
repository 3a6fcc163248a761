"""Real tokens in one flat list, so that no linear layer ever multiplies padding.

Working one out reads the lengths, which on a GPU means waiting for it. So the loader packs a batch's
captions, and what only the GPU knows the lengths of stays `padded`.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor


class Layout(NamedTuple):
    """Where each packed token sits in a padded grid, for the moment that attention needs one."""

    slots: Tensor  # [tokens] row * width + column
    rows: int
    width: int

    @classmethod
    def grouping(cls, owner: Tensor, rows: int) -> Self:
        """Put each token in the row of its `owner` [tokens], keeping their order."""
        counts = torch.bincount(owner, minlength=rows)
        column = owner.argsort(stable=True).argsort() - (counts.cumsum(0) - counts)[owner]
        width = int(counts.max())
        return cls(owner * width + column, rows, width)

    def spread(self, packed: Tensor) -> Tensor:
        """[tokens, D] to [rows, width, D]"""
        grid = packed.new_zeros(self.rows * self.width, packed.shape[1])
        return grid.index_copy_(0, self.slots, packed).view(self.rows, self.width, -1)

    def pack(self, grid: Tensor) -> Tensor:
        """[rows, width, D] to [tokens, D]"""
        return grid.flatten(0, 1).index_select(0, self.slots)


class Packing(NamedTuple):
    """Sequences that are read with teacher forcing, each attending to one row of a memory."""

    sequence: Tensor  # [tokens] which sequence each token is in
    position: Tensor  # [tokens] and where
    by_sequence: Layout  # for self-attention
    by_memory: Layout  # for cross-attention: sequences that share a memory row share its keys and values

    @classmethod
    def of(cls, real: Tensor, memory_row: Tensor, memory_rows: int) -> Self:
        """`real` [S, T] is True up to each sequence's length, and `memory_row` is [S]."""
        sequence, position = real.nonzero(as_tuple=True)
        count, width = real.shape
        by_sequence = Layout(sequence * width + position, count, width)
        return cls(sequence, position, by_sequence, Layout.grouping(memory_row[sequence], memory_rows))

    @classmethod
    def padded(cls, count: int, width: int, device: torch.device) -> Self:
        """Every token, real or not, with a memory row for each sequence."""
        slots = torch.arange(count * width, device=device)
        layout = Layout(slots, count, width)
        return cls(slots // width, slots % width, layout, layout)

    def with_own_rows(self) -> Self:
        """For a memory that has a row for each sequence."""
        return self._replace(by_memory=self.by_sequence)
