"""GCN-LSTM (Yao et al., ECCV 2018): a graph convolution over the regions' relations, and Up-Down's decoder.

Its gated convolution, where dir(i, j) is one of from i, to i and i itself, and lab(i, j) is the relation:

    g_ij = sigmoid(w_dir(i, j) v_j + c_lab(i, j))
    v'_i = relu(sum over j of g_ij (W_dir(i, j) v_j + b_lab(i, j)))

Shapes: B images, N regions, D width.
"""

import torch
from torch import Tensor, nn

from captionplan.data.batch import Plans, Regions
from captionplan.models.baselines.updown import UpDown
from captionplan.models.captioner import GraphConfig, Sizes
from captionplan.models.layers.recurrent import Memory
from captionplan.models.layers.regions import KINDS, NONE, scene_relations, spatial_relations
from captionplan.runtime.linear import Linear


class Direction(nn.Module):
    """What the edges that point one way add to each region."""

    def __init__(self, width: int, kinds: int) -> None:
        super().__init__()
        self.message, self.gate = Linear(width, width, bias=False), Linear(width, 1, bias=False)
        self.message_bias = nn.Parameter(torch.zeros(kinds, width))
        self.gate_bias = nn.Parameter(torch.zeros(kinds))

    def forward(self, states: Tensor, kinds: Tensor) -> Tensor:
        """`kinds` [B, N, N] has the label of the edge between `i` and `j`. The sum is made a mean."""
        linked, kinds = kinds != NONE, kinds.clamp(min=0)
        gates = (self.gate(states).mT + self.gate_bias[kinds]).sigmoid() * linked
        gates = gates / linked.sum(dim=2, keepdim=True).clamp(min=1)
        by_kind = gates.new_zeros(*gates.shape[:2], len(self.gate_bias)).scatter_add(2, kinds, gates)
        return gates @ self.message(states) + by_kind @ self.message_bias


class GcnLstm(UpDown):
    Config = GraphConfig

    def __init__(self, config: GraphConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        width = config.width
        self.relations = spatial_relations if config.graph == "spatial" else scene_relations
        self.outgoing, self.incoming = (Direction(width, KINDS[config.graph]) for _ in range(2))
        self.own, self.own_gate = Linear(width, width), Linear(width, 1)
        self.norm = nn.LayerNorm(width)

    def encode(self, regions: Regions, plans: Plans | None = None) -> Memory:
        states, kinds = self.projection(regions), self.relations(regions)
        gathered = self.outgoing(states, kinds) + self.incoming(states, kinds.mT)
        convolved = (self.own_gate(states).sigmoid() * self.own(states) + gathered).relu()
        return self.remember(self.dropout(self.norm(states + convolved)), regions.mask)
