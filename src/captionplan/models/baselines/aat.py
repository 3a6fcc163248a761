"""AAT (Huang et al., NeurIPS 2019): for each word the decoder attends as many times as it needs, or never.

With h_0 the input LSTM's state, and h_n the output LSTM's after attending n times:

    confidence  p_n = sigmoid(MLP(h_n))
    weight      b_n = p_n * product over m < n of (1 - p_m), until that product is under epsilon
    new state   h = sum of b_n h_n / sum of b_n, and the cell likewise
    time cost   lambda * (the steps taken + sum of (n + 1) (1 - p_n))

Shapes: H hypotheses, D width.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from captionplan.data.batch import Captions, Plans, Regions
from captionplan.models.captioner import RegionConfig, Sizes, check_heads
from captionplan.models.layers.recurrent import Memory, Recurrent, Tensors
from captionplan.models.layers.regions import RegionProjection, mean_region
from captionplan.models.layers.transformer import KeysValues, attend, split_heads
from captionplan.runtime.linear import Linear, LSTMCell
from captionplan.runtime.settings import bounded

EPSILON = 1e-4


@dataclass(frozen=True)
class AATConfig(RegionConfig):
    heads: int = bounded(8, 1)
    attention_steps: int = bounded(4, 1, 16)  # the most for one word
    time_cost: float = bounded(1e-4, 0)  # lambda

    def __post_init__(self) -> None:
        check_heads(self.width, self.heads)


class AAT(Recurrent):
    Config = AATConfig

    def __init__(self, config: AATConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.config, width = config, config.width
        self.projection = RegionProjection(config, sizes)
        self.key_value = Linear(width, 2 * width)
        self.input_lstm = LSTMCell(2 * width, width)
        self.query = nn.Sequential(Linear(2 * width, width), nn.ReLU(), nn.LayerNorm(width))
        self.output_lstm = LSTMCell(2 * width, width)
        self.confidence = nn.Sequential(Linear(width, width), nn.ReLU(), Linear(width, 1))
        self.hidden_norm, self.cell_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def encode(self, regions: Regions, plans: Plans | None = None) -> Memory:
        states, mask = self.dropout(self.projection(regions)), regions.mask
        source = (split_heads(part, self.config.heads) for part in self.key_value(states).chunk(2, dim=-1))
        scene = mean_region(states, mask), mask, *(part.contiguous() for part in source)
        return Memory(scene, self.zeros(len(mask), 4))

    def step(self, word: Tensor, scene: Tensors, state: Tensors) -> tuple[Tensor, Tensors]:
        """The output [H, D + 1] ends with the word's time cost. A row that has halted gets weights of 0."""
        mean, mask, *source = scene
        hidden, cell = state[2:]
        low = self.input_lstm(torch.cat([word, mean + hidden], dim=1), state[:2])
        first = self.hidden_norm(low[0])
        total = self._confidence(first)
        mixed_hidden, mixed_cell, cost = total * first, total * cell, 2 - total
        for n in range(1, self.config.attention_steps + 1):
            going = total < 1 - EPSILON
            query = self.query(torch.cat([hidden, first], dim=1))
            seen = attend(query[:, None], KeysValues(*source), mask)[:, 0]
            hidden, cell = self.output_lstm(torch.cat([seen, query], dim=1), (hidden, cell))
            hidden, cell = self.hidden_norm(hidden), self.cell_norm(cell)
            confidence = self._confidence(hidden)
            weight = confidence * (1 - total) * going
            mixed_hidden, mixed_cell = mixed_hidden + weight * hidden, mixed_cell + weight * cell
            total, cost = total + weight, cost + going * (1 + (n + 1) * (1 - confidence))
        hidden, cell = mixed_hidden / total, mixed_cell / total
        return torch.cat([hidden, cost], dim=1), (*low, hidden, cell)

    def predict(self, output: Tensor) -> Tensor:
        return self.output(output[:, :-1])

    def penalised_logits(self, memory: Memory, captions: Captions) -> tuple[Tensor, Tensor]:
        outputs = self.unrolled(memory, captions)
        return self.predict(outputs), self.config.time_cost * outputs[:, -1].sum()

    def _confidence(self, hidden: Tensor) -> Tensor:
        """[H, 1] in fp32, since bf16 cannot tell 1 - EPSILON from 1."""
        return self.confidence(hidden).float().sigmoid().clamp(min=EPSILON)
