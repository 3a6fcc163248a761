"""AdapAtt (Lu et al., CVPR 2017): the LSTM may attend to a sentinel from its cell, and not the image."""

import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.data.batch import Plans, Regions
from captionplan.models.captioner import RegionConfig, Sizes
from captionplan.models.layers.recurrent import AdditiveAttention, Memory, Recurrent, Source, Tensors
from captionplan.models.layers.regions import GlobalProjection, RegionProjection
from captionplan.runtime.linear import Linear, LSTMCell


class AdapAtt(Recurrent):
    Config = RegionConfig

    def __init__(self, config: RegionConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        width = config.width
        self.projection = RegionProjection(config, sizes)
        self.image = GlobalProjection(width, config.feature_dropout, sizes)
        self.lstm = LSTMCell(2 * width, width)
        self.sentinel_gate = Linear(3 * width, width)
        self.attention = AdditiveAttention(width)
        self.sentinel_key = Linear(width, width // 2)

    def encode(self, regions: Regions, plans: Plans | None = None) -> Memory:
        source = self.attention.source(self.dropout(self.projection(regions)), regions.mask)
        return Memory((self.image(regions.global_feature), *source), self.zeros(len(regions.mask), 2))

    def step(self, word: Tensor, scene: Tensors, state: Tensors) -> tuple[Tensor, Tensors]:
        whole, keys, values, mask = scene
        inputs = torch.cat([word, whole], dim=1)
        hidden, cell = self.lstm(inputs, state)
        gate = self.sentinel_gate(torch.cat([inputs, state[0]], dim=1)).sigmoid()
        sentinel = (gate * cell.tanh())[:, None].to(values.dtype)
        # As one more region, its share of the softmax is the paper's beta.
        choices = Source(
            torch.cat([keys, self.sentinel_key(sentinel)], dim=1),
            torch.cat([values, sentinel], dim=1),
            F.pad(mask, (0, 1), value=True),
        )
        return hidden + self.attention(hidden, choices), (hidden, cell)
