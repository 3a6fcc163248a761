"""AoANet (Huang et al., ICCV 2019): attention on attention refines the regions, and guides an LSTM.

Shapes: R rows, L queries a row, N regions, D width.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.batch import Plans, Regions
from captionplan.models.captioner import MultiHeadConfig, Sizes
from captionplan.models.layers.recurrent import Memory, Recurrent, Tensors
from captionplan.models.layers.regions import RegionProjection, mean_region
from captionplan.models.layers.transformer import Dropout, KeysValues, attend, split_heads
from captionplan.runtime.linear import Linear, LSTMCell


class AttentionOnAttention(nn.Module):
    """What is read is gated by how well it answers the query."""

    def __init__(self, config: MultiHeadConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.query = Linear(config.width, config.width)
        self.key_value = Linear(config.width, 2 * config.width)
        self.gate = Linear(2 * config.width, 2 * config.width)

    def source(self, x: Tensor) -> KeysValues:
        return KeysValues(*(split_heads(part, self.heads) for part in self.key_value(x).chunk(2, dim=-1)))

    def forward(self, x: Tensor, source: KeysValues, mask: Tensor) -> Tensor:
        """[R, L, D] to the same."""
        return F.glu(self.gate(torch.cat([attend(self.query(x), source, mask), x], dim=-1)))


class Refiner(nn.Module):
    """A Transformer's encoder layer, with no feed-forward part."""

    def __init__(self, config: MultiHeadConfig) -> None:
        super().__init__()
        self.attention = AttentionOnAttention(config)
        self.dropout = Dropout(config.dropout)
        self.norm = nn.LayerNorm(config.width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.norm(x + self.dropout(self.attention(x, self.attention.source(x), mask)))


class AoANet(Recurrent):
    Config = MultiHeadConfig

    def __init__(self, config: MultiHeadConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.projection = RegionProjection(config, sizes)
        self.refiners = nn.ModuleList(Refiner(config) for _ in range(config.encoder_layers))
        self.lstm = LSTMCell(2 * config.width, config.width)
        self.attention = AttentionOnAttention(config)

    def encode(self, regions: Regions, plans: Plans | None = None) -> Memory:
        states, mask = self.dropout(self.projection(regions)), regions.mask
        for refiner in self.refiners:
            states = refiner(states, mask)
        return Memory(
            (mean_region(states, mask), mask, *(part.contiguous() for part in self.attention.source(states))),
            self.zeros(len(mask), 3),
        )

    def step(self, word: Tensor, scene: Tensors, state: Tensors) -> tuple[Tensor, Tensors]:
        mean, mask, *source = scene
        hidden, cell = self.lstm(torch.cat([word, mean + self.dropout(state[2])], dim=1), state[:2])
        context = self.attention(hidden[:, None], KeysValues(*source), mask)[:, 0]
        return context, (hidden, cell, context)
