"""ETA (Li et al., ICCV 2019): a Transformer that reads the regions V and their label words S, each under
the other's guidance. With a the result of self-attention:

    entangled attention         v = MultiHead(MultiHead(a, S, S), V, V)
                                s = MultiHead(MultiHead(a, V, V), S, S)
    gated bilateral controller  c = sigmoid(W_c [s, v, a])
                                f = c * FFN_v(v) + (1 - c) * FFN_s(s)

Shapes: B images, N regions, M label words, D width. A memory is [B, N + M, D], the regions first.
"""

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.batch import Layout, Plans, Regions
from captionplan.models.baselines.transformer import Memory, Transformer
from captionplan.models.captioner import Sizes, TransformerConfig
from captionplan.models.layers.transformer import (
    AddNorm,
    Attention,
    DecoderLayer,
    Encoder,
    FeedForward,
    KeysValues,
    LayerSizes,
)
from captionplan.runtime.errors import InputError
from captionplan.runtime.linear import Linear
from captionplan.runtime.settings import bounded
from captionplan.vision.image import NO_LABEL


@dataclass(frozen=True)
class ETAConfig(TransformerConfig):
    attributes: int = bounded(20, 1, 1000)  # label words that the semantic encoder reads


class EntangledLayer(DecoderLayer):
    """What it inherits reads the regions. A modality's two attentions share their weights."""

    def __init__(self, words: int, sizes: LayerSizes, attention_on_attention: bool) -> None:
        super().__init__(sizes, attention_on_attention)
        self.words = words
        self.semantic = Attention(sizes.width, sizes.heads)
        self.semantic_norm = AddNorm(sizes)
        self.semantic_feed_forward = FeedForward(sizes)
        self.controller = Linear(3 * sizes.width, sizes.width)

    def source(self, memory: Tensor) -> KeysValues:
        regions, words = memory.tensor_split([-self.words], dim=1)
        return self.cross.split(torch.cat([self.cross.key_value(regions), self.semantic.key_value(words)], 1))

    def read(self, hidden: Tensor, source: KeysValues, mask: Tensor, layout: Layout | None = None) -> Tensor:
        def attend(x: Tensor, attention: Attention, norm: AddNorm, part: slice) -> Tensor:
            own = KeysValues(source.keys[:, :, part], source.values[:, :, part])
            return norm(x, attention(x, own, mask[:, part], layout))

        see = partial(attend, attention=self.cross, norm=self.cross_norm, part=slice(-self.words))
        name = partial(
            attend, attention=self.semantic, norm=self.semantic_norm, part=slice(-self.words, None)
        )
        visual, semantic = see(name(hidden)), name(see(hidden))
        gate = self.controller(torch.cat([semantic, visual, hidden], dim=-1)).sigmoid()
        return gate * self.feed_forward(visual) + (1 - gate) * self.semantic_feed_forward(semantic)


class ETA(Transformer):
    Config = ETAConfig

    def __init__(self, config: ETAConfig, sizes: Sizes) -> None:
        if not sizes.labels:
            raise InputError("ETA needs labelled regions. Run `captionplan prepare` with the tagger.")
        self.attributes = min(config.attributes, sizes.labels)
        super().__init__(config, sizes, partial(EntangledLayer, self.attributes + 1))
        self.labels = nn.Embedding(sizes.labels + 1, config.width)
        self.semantic_encoder = Encoder(config.layer, config.encoder_layers)

    def encode(self, regions: Regions, plans: Plans | None = None) -> Memory:
        states, mask = super().encode(regions)
        words, real = self.likeliest_labels(regions)
        semantic = self.semantic_encoder(self.dropout(self.labels(words)), real)
        return Memory(torch.cat([states, semantic], dim=1), torch.cat([mask, real], dim=1))

    def likeliest_labels(self, regions: Regions) -> tuple[Tensor, Tensor]:
        """[B, M] and their mask. The last stands for no label, so that there is always one to attend to.

        Each region votes for its labels, the more the surer it is and the earlier it lists them.
        """
        labels, nothing = regions.labels, self.labels.num_embeddings - 1
        places = torch.arange(1, labels.shape[2] + 1, device=labels.device)
        weights = (1 + regions.confidence[..., None]).double() / places * (labels != NO_LABEL)
        votes = weights.new_zeros(len(labels), nothing)
        votes.scatter_add_(1, labels.clamp(min=0).flatten(1), weights.flatten(1))
        best = votes.float().argsort(dim=1, descending=True, stable=True)[:, : self.attributes]
        return F.pad(best, (0, 1), value=nothing), F.pad(votes.gather(1, best) > 0, (0, 1), value=True)
