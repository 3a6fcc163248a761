"""Up-Down (Anderson et al., CVPR 2018), which CompCap calls TopDown: one LSTM attends and another writes."""

import torch
from torch import Tensor

from captionplan.data.batch import Plans, Regions
from captionplan.models.captioner import RegionConfig, Sizes
from captionplan.models.layers.recurrent import AdditiveAttention, Memory, Recurrent, Source, Tensors
from captionplan.models.layers.regions import RegionProjection, mean_region
from captionplan.runtime.linear import LSTMCell


class UpDown(Recurrent):
    Config = RegionConfig

    def __init__(self, config: RegionConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        width = config.width
        self.projection = RegionProjection(config, sizes)
        self.attention_lstm = LSTMCell(3 * width, width)
        self.attention = AdditiveAttention(width)
        self.language_lstm = LSTMCell(2 * width, width)

    def encode(self, regions: Regions, plans: Plans | None = None) -> Memory:
        return self.remember(self.dropout(self.projection(regions)), regions.mask)

    def remember(self, states: Tensor, mask: Tensor) -> Memory:
        """The decoder attends to `states` [B, N, D], which GCN-LSTM and SGAE make in their own ways."""
        return Memory(
            (mean_region(states, mask), *self.attention.source(states, mask)), self.zeros(len(mask), 4)
        )

    def step(self, word: Tensor, scene: Tensors, state: Tensors) -> tuple[Tensor, Tensors]:
        mean, *source = scene
        low = self.attention_lstm(torch.cat([state[2], mean, word], dim=1), state[:2])
        seen = self.attention(low[0], Source(*source))
        high = self.language_lstm(torch.cat([seen, low[0]], dim=1), state[2:])
        return high[0], (*low, *high)
