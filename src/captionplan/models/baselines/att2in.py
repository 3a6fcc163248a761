"""Att2in (Rennie et al., CVPR 2017): what the LSTM attends to enters its cell, and none of its gates."""

import torch
from torch import Tensor

from captionplan.data.batch import Plans, Regions
from captionplan.models.captioner import RegionConfig, Sizes
from captionplan.models.layers.recurrent import AdditiveAttention, Memory, Recurrent, Source, Tensors
from captionplan.models.layers.regions import RegionProjection
from captionplan.runtime.linear import Linear


class Att2in(Recurrent):
    Config = RegionConfig

    def __init__(self, config: RegionConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        width = config.width
        self.projection = RegionProjection(config, sizes)
        self.attention = AdditiveAttention(width)
        self.gates = Linear(2 * width, 3 * width)
        self.candidates = Linear(3 * width, 2 * width)  # the two units of a maxout

    def encode(self, regions: Regions, plans: Plans | None = None) -> Memory:
        source = self.attention.source(self.dropout(self.projection(regions)), regions.mask)
        return Memory(source, self.zeros(len(regions.mask), 2))

    def step(self, word: Tensor, scene: Tensors, state: Tensors) -> tuple[Tensor, Tensors]:
        hidden, cell = state
        seen = self.attention(hidden, Source(*scene))
        write, keep, show = self.gates(torch.cat([word, hidden], dim=1)).sigmoid().chunk(3, dim=1)
        candidate = torch.maximum(*self.candidates(torch.cat([word, hidden, seen], dim=1)).chunk(2, dim=1))
        cell = keep * cell + write * candidate
        hidden = show * cell.tanh()
        return hidden, (hidden, cell)
