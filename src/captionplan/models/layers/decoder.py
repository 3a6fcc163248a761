"""The Transformer decoder, with attention on attention (HS-PLAN Eq 15) as an option.

It runs in two ways that agree: over whole packed sequences for training, and a step at a time from a cache.

Shapes: R memory rows, N regions, C hypotheses a row, S steps of all a row's hypotheses, D width.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from captionplan.data.packing import Layout, Packing
from captionplan.models.layers.attention import Attention, KeysValues, attend, with_room
from captionplan.models.layers.dropout import Dropout
from captionplan.models.layers.encoder import AddNorm, FeedForward, LayerSizes
from captionplan.models.layers.positions import sinusoids
from captionplan.runtime.linear import Linear


@dataclass
class Cache:
    """A row's hypotheses share its memory's keys and values, and one list of all their past steps.

    Each attends to its own ancestors in that list, so reordering a beam moves a mask and not the keys.
    """

    memory: list[KeysValues]  # one a layer
    mask: Tensor  # [R, N]
    past: list[KeysValues]  # of which S are filled
    ancestors: Tensor  # [R, C, S]
    positions: Tensor  # [the most steps that will be taken, D]
    length: int = 0

    def keep(self, rows: Tensor, parents: Tensor) -> None:
        if len(rows) < len(self.mask):
            self.memory = [source.take(rows) for source in self.memory]
            self.past = [source.take(rows) for source in self.past]
            self.mask = self.mask[rows]
        self.ancestors = self.ancestors[rows[:, None], parents]

    def advance(self) -> list[KeysValues]:
        """Add a step for each hypothesis, and give the used part of `past`, with its last C blank."""
        rows, count, filled = self.ancestors.shape
        if filled + count > self.past[0].keys.shape[2]:
            room = filled + count * (len(self.positions) - self.length)
            self.past = [with_room(source.take(count=filled), room) for source in self.past]
        own = torch.eye(count, dtype=torch.bool, device=self.mask.device).expand(rows, -1, -1)
        self.ancestors, self.length = torch.cat([self.ancestors, own], dim=2), self.length + 1
        return [source.take(count=filled + count) for source in self.past]


class DecoderLayer(nn.Module):
    def __init__(self, sizes: LayerSizes, attention_on_attention: bool) -> None:
        super().__init__()
        self.own = Attention(sizes.width, sizes.heads)
        self.own_norm = AddNorm(sizes)
        self.cross = Attention(sizes.width, sizes.heads)
        self.gate = Linear(sizes.width, 2 * sizes.width) if attention_on_attention else None
        self.cross_norm = AddNorm(sizes)
        self.feed_forward = FeedForward(sizes)

    def forward(self, x: Tensor, packing: Packing, memory: Tensor, mask: Tensor) -> Tensor:
        """`x` is [tokens, D]."""
        own = packing.by_sequence
        past = self.own.split(own.spread(self.own.key_value(x)))
        x = self.own_norm(x, self.own.out(own.pack(attend(own.spread(self.own.query(x)), past, mask=None))))
        return self.read(x, self.source(memory), mask, packing.by_memory)

    def step(self, x: Tensor, past: KeysValues, memory: KeysValues, cache: Cache) -> Tensor:
        """`x` is [R, C, D]. Its keys and values are written into the last C of this layer's `past`."""
        for stored, new in zip(past, self.own.source(x), strict=True):
            stored[:, :, -x.shape[1] :] = new
        x = self.own_norm(x, self.own(x, past, cache.ancestors))
        return self.read(x, memory, cache.mask)

    def source(self, memory: Tensor) -> KeysValues:
        return self.cross.source(memory)

    def read(self, hidden: Tensor, source: KeysValues, mask: Tensor, layout: Layout | None = None) -> Tensor:
        """All that follows self-attention."""
        read = self.cross(hidden, source, mask, layout)
        context = read if self.gate is None else nn.functional.glu(self.gate(hidden + read))  # Eq 15
        return self.feed_forward(self.cross_norm(hidden, context))


MakeLayer = Callable[[LayerSizes, bool], DecoderLayer]


class Decoder(nn.Module):
    """It takes vectors, not ids, and adds their positions: the pointer feeds it regions."""

    def __init__(
        self,
        sizes: LayerSizes,
        depth: int,
        attention_on_attention: bool = False,
        layer: MakeLayer = DecoderLayer,
    ) -> None:
        super().__init__()
        self.width = sizes.width
        self.dropout = Dropout(sizes.dropout)
        self.layers = nn.ModuleList(layer(sizes, attention_on_attention) for _ in range(depth))

    def forward(self, inputs: Tensor, packing: Packing, memory: Tensor, mask: Tensor) -> Tensor:
        """Hidden states [tokens, D] for packed `inputs`, given `memory` [R, N, D]."""
        steps = torch.arange(packing.by_sequence.width, device=inputs.device)
        x = self.dropout(inputs + sinusoids(steps, self.width)[packing.position])
        for layer in self._layers():
            x = layer(x, packing, memory, mask)
        return x

    @torch.no_grad()
    def start(self, memory: Tensor, mask: Tensor, steps: int) -> Cache:
        sources = [with_room(layer.source(memory), memory.shape[1]) for layer in self._layers()]
        past = [source.take(count=0) for source in sources]
        positions = sinusoids(torch.arange(steps, device=memory.device), self.width)
        return Cache(sources, mask, past, mask.new_empty(len(mask), 1, 0), positions)

    @torch.no_grad()
    def step(self, inputs: Tensor, cache: Cache) -> Tensor:
        """Hidden states [R, C, D] for the next `inputs` [R, C, D]."""
        x = self.dropout(inputs + cache.positions[cache.length])
        for layer, past, memory in zip(self._layers(), cache.advance(), cache.memory, strict=True):
            x = layer.step(x, past, memory, cache)
        return x

    def _layers(self) -> Iterator[DecoderLayer]:
        return cast(Iterator[DecoderLayer], iter(self.layers))
