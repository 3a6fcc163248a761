"""SGAE (Yang et al., CVPR 2019): a dictionary learns to rebuild sentences from their graphs, and then
re-encodes the image's graph.

    relation node   x_r = g_r(o_i, r_ij, o_j)
    attribute node  x_a = mean over l of g_a(o_i, a_il)
    object node     x_o = mean of g_s(o_i, o_j, r_ij) as a subject, and g_o(o_k, o_i, r_ki) as an object
    dictionary      R(x) = D softmax(D^T x)
    fusion          u = relu(W_1 e + W_2 v) - (W_1 e - W_2 v)^2, of a label e and a region v

Shapes: B graphs, N objects, K attributes an object, E edges, D width.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from captionplan.data.batch import Captions, Plans, Regions
from captionplan.data.vocabulary import PAD
from captionplan.models.baselines.updown import UpDown
from captionplan.models.captioner import GraphConfig, Sizes
from captionplan.models.layers.recurrent import Memory
from captionplan.models.layers.regions import KINDS, NONE, nearest_edges, scene_edges
from captionplan.runtime.errors import InputError
from captionplan.runtime.linear import Linear
from captionplan.runtime.settings import bounded
from captionplan.vision.image import NO_LABEL


@dataclass(frozen=True)
class SGAEConfig(GraphConfig):
    dictionary: int = bounded(10_000, 1, 100_000)  # entries
    neighbours: int = bounded(2, 1, 100)  # that a region is related to, in the spatial graph


class SentenceGraphs(NamedTuple):
    """Word ids, padded with PAD."""

    objects: Tensor  # [B, N]
    attributes: Tensor  # [B, N, K]
    edges: Tensor  # [B, E, 2] the places of a subject and an object, or NONE
    predicates: Tensor  # [B, E, words]


class GraphConvolution(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.triple = Linear(3 * width, 3 * width)  # g_r, g_s and g_o
        self.owner, self.attribute = Linear(width, width), Linear(width, width, bias=False)  # g_a
        self.norm = nn.LayerNorm(width)

    def forward(
        self,
        objects: Tensor,
        real: Tensor,
        attributes: Tensor,
        has: Tensor,
        edges: Tensor,
        predicates: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Nodes [B, 2N + E, D] and their mask. `real` [B, N] and `has` [B, N, K] mask the inputs."""
        slots = torch.arange(objects.shape[1], device=objects.device)
        subject, other = (
            (end[..., None] == slots).to(objects.dtype) for end in edges.unbind(-1)
        )  # [B, E, N]
        triples = torch.cat([subject @ objects, predicates, other @ objects], dim=-1)
        relations, as_subject, as_object = self.triple(triples).relu().chunk(3, dim=-1)

        degrees = (subject + other).sum(dim=1).clamp(min=1)[..., None]
        related = objects + (subject.mT @ as_subject + other.mT @ as_object) / degrees
        described = _mean((self.owner(objects)[:, :, None] + self.attribute(attributes)).relu(), has)
        nodes = self.norm(torch.cat([related, described, relations], dim=1))
        return nodes, torch.cat([real, real & has.any(dim=2), edges[..., 0] != NONE], dim=1)


class Autoencoder(UpDown):
    """Sentence, graph, dictionary, sentence. Only the dictionary is used once it is trained."""

    def __init__(self, config: SGAEConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        del self.projection
        self.convolution = GraphConvolution(config.width)
        self.dictionary = nn.Parameter(torch.randn(config.dictionary, config.width))

    def reencode(self, nodes: Tensor) -> Tensor:
        """The scale keeps the softmax from starting saturated."""
        return (nodes @ self.dictionary.T * self.width**-0.5).softmax(dim=-1) @ self.dictionary

    def rebuild(self, graphs: SentenceGraphs, words: Tensor) -> Tensor:
        """Logits for the sentences `words` [B, T]."""
        objects, attributes, edges, predicates = graphs
        nodes, mask = self.convolution(
            self.embed(objects),
            objects != PAD,
            self.embed(attributes),
            attributes != PAD,
            edges,
            _mean(self.embed(predicates), predicates != PAD),
        )
        memory = self.remember(nn.functional.layer_norm(self.reencode(nodes), [self.width]), mask)
        return self.word_logits(memory, Captions(words, torch.arange(len(words), device=words.device)))


class SGAE(UpDown):
    Config = SGAEConfig
    stages = ("sentences", "captioner", "scst")

    def __init__(self, config: SGAEConfig, sizes: Sizes) -> None:
        if not sizes.labels:
            raise InputError("SGAE needs labelled regions. Run `captionplan prepare` with the tagger.")
        super().__init__(config, sizes)
        self.config, width = config, config.width
        self.sentences = Autoencoder(config, sizes)
        self.labels = nn.Embedding(sizes.labels, width)
        self.predicates = nn.Embedding(KINDS[config.graph], width)
        self.fuse_label, self.fuse_region = Linear(width, width), Linear(width, width)
        self.fused_norm = nn.LayerNorm(width)
        self.convolution = GraphConvolution(width)
        self.join = nn.Sequential(Linear(2 * width, width), nn.LayerNorm(width))

    def encode(self, regions: Regions, plans: Plans | None = None) -> Memory:
        """A region's best label is its object, and its other labels are its attributes."""
        is_spatial = self.config.graph == "spatial"
        edges = nearest_edges(regions, self.config.neighbours) if is_spatial else scene_edges(regions)
        known = regions.labels != NO_LABEL
        labels = self.dropout(self.labels(regions.labels.clamp(min=0))) * known[..., None]
        visual = self.projection(regions)
        label, region = self.fuse_label(labels[:, :, 0]), self.fuse_region(visual)
        objects = visual + self.fused_norm((label + region).relu() - (label - region) ** 2)
        predicates = self.predicates(edges[..., 2].clamp(min=0))
        nodes, mask = self.convolution(
            objects, regions.mask, labels[:, :, 1:], known[:, :, 1:], edges[..., :2], predicates
        )
        both = torch.cat([nodes, self.sentences.reencode(nodes)], dim=-1)
        return self.remember(self.dropout(self.join(both)), mask)


def _mean(vectors: Tensor, mask: Tensor) -> Tensor:
    """Over the axis before the last. It is 0 where the mask has nothing."""
    return (vectors * mask[..., None]).sum(dim=-2) / mask.sum(dim=-1, keepdim=True).clamp(min=1)
