"""The Transformer decoder, with attention on attention (HS-PLAN Eq 15) as an option.

It runs in two ways that agree: over whole packed sequences for training, and a step at a time from a cache.

Shapes: R memory rows, N regions, C hypotheses a row, T steps, D width.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from captionplan.models.layers.attention import Attention, KeysValues, attend
from captionplan.models.layers.dropout import Dropout
from captionplan.models.layers.encoder import AddNorm, FeedForward, LayerSizes
from captionplan.models.layers.packing import Packing
from captionplan.models.layers.positions import sinusoids


@dataclass
class Cache:
    """A row's hypotheses share its memory's keys and values, and each has its own for its past steps."""

    memory: list[KeysValues]  # one a layer
    mask: Tensor  # [R, N]
    past: Tensor  # [layers, R, C, T, 2D], filled up to `length`
    length: int = 0

    def keep(self, rows: Tensor, parents: Tensor) -> None:
        if len(rows) < len(self.mask):
            self.memory = [KeysValues(keys[rows], values[rows]) for keys, values in self.memory]
            self.mask = self.mask[rows]
        filled = self.past[:, rows[:, None], parents, : self.length]
        self.past = self.past.new_empty(*filled.shape[:3], *self.past.shape[3:])
        self.past[:, :, :, : self.length] = filled


class DecoderLayer(nn.Module):
    def __init__(self, sizes: LayerSizes, attention_on_attention: bool) -> None:
        super().__init__()
        self.own = Attention(sizes.width, sizes.heads)
        self.own_norm = AddNorm(sizes)
        self.cross = Attention(sizes.width, sizes.heads)
        self.gate = nn.Linear(sizes.width, 2 * sizes.width) if attention_on_attention else None
        self.cross_norm = AddNorm(sizes)
        self.feed_forward = FeedForward(sizes)

    def forward(self, x: Tensor, packing: Packing, memory: Tensor, mask: Tensor) -> Tensor:
        """`x` is [tokens, D]."""
        own, cross = packing.by_sequence, packing.by_memory
        past = self.own.split(own.spread(self.own.key_value(x)))
        x = self.own_norm(x, self.own.out(own.pack(attend(own.spread(self.own.query(x)), past, causal=True))))
        read = attend(cross.spread(self.cross.query(x)), self.cross.source(memory), mask)
        return self._absorb(x, self.cross.out(cross.pack(read)))

    def step(self, x: Tensor, past: Tensor, memory: KeysValues, mask: Tensor) -> Tensor:
        """`x` is [R, C, D]. It is written into the last step of `past` [R, C, t, 2D]."""
        past[:, :, -1] = self.own.key_value(x)
        recalled = self.own(x.flatten(0, 1)[:, None], self.own.split(past.flatten(0, 1)))
        x = self.own_norm(x, recalled.view_as(x))
        return self._absorb(x, self.cross(x, memory, mask))

    def _absorb(self, hidden: Tensor, read: Tensor) -> Tensor:
        context = read if self.gate is None else nn.functional.glu(self.gate(hidden + read))  # Eq 15
        return self.feed_forward(self.cross_norm(hidden, context))


class Decoder(nn.Module):
    """It takes vectors, not ids, and adds their positions: the pointer feeds it regions."""

    def __init__(self, sizes: LayerSizes, depth: int, attention_on_attention: bool = False) -> None:
        super().__init__()
        self.width = sizes.width
        self.dropout = Dropout(sizes.dropout)
        self.layers = nn.ModuleList(DecoderLayer(sizes, attention_on_attention) for _ in range(depth))

    def forward(self, inputs: Tensor, packing: Packing, memory: Tensor, mask: Tensor) -> Tensor:
        """Hidden states [tokens, D] for packed `inputs`, given `memory` [R, N, D]."""
        steps = torch.arange(packing.by_sequence.width, device=inputs.device)
        x = self.dropout(inputs + sinusoids(steps, self.width)[packing.position])
        for layer in self._layers():
            x = layer(x, packing, memory, mask)
        return x

    @torch.no_grad()
    def start(self, memory: Tensor, mask: Tensor, steps: int) -> Cache:
        sources = [
            KeysValues(*(part.contiguous() for part in layer.cross.source(memory)))
            for layer in self._layers()
        ]
        return Cache(
            sources, mask, sources[0].keys.new_empty(len(sources), len(memory), 1, steps, 2 * self.width)
        )

    @torch.no_grad()
    def step(self, inputs: Tensor, cache: Cache) -> Tensor:
        """Hidden states [R, C, D] for the next `inputs` [R, C, D]."""
        x = self.dropout(inputs + sinusoids(inputs.new_full((), cache.length, dtype=torch.long), self.width))
        cache.length += 1
        for layer, past, memory in zip(self._layers(), cache.past, cache.memory, strict=True):
            x = layer.step(x, past[:, :, : cache.length], memory, cache.mask)
        return x

    def _layers(self) -> Iterator[DecoderLayer]:
        return cast(Iterator[DecoderLayer], iter(self.layers))
