"""The recipe keys that several captioners share."""

from dataclasses import dataclass
from typing import Literal

from captionplan.errors import InputError
from captionplan.models.layers.encoder import LayerSizes
from captionplan.settings import bounded


@dataclass(frozen=True)
class BasicConfig:
    width: int = bounded(512, 2, 8192)
    dropout: float = bounded(0.1, 0, 0.95)
    feature_dropout: float = bounded(0.1, 0, 0.95)


@dataclass(frozen=True)
class RegionConfig(BasicConfig):
    # Inputs that none of the papers uses.
    boxes: bool = False  # each region's box and detector confidence
    global_feature: bool = False


@dataclass(frozen=True)
class GraphConfig(RegionConfig):
    graph: Literal["spatial", "scene"] = "spatial"  # made from the boxes, or the dataset's scene graphs


@dataclass(frozen=True)
class MultiHeadConfig(RegionConfig):
    heads: int = bounded(8, 1)
    encoder_layers: int = bounded(3, 0, 48)

    def __post_init__(self) -> None:
        check_heads(self.width, self.heads)


@dataclass(frozen=True)
class TransformerConfig(MultiHeadConfig):
    feed_forward: int = bounded(2048, 1, 32768)
    decoder_layers: int = bounded(3, 1, 48)

    @property
    def layer(self) -> LayerSizes:
        return LayerSizes(self.width, self.heads, self.feed_forward, self.dropout)


def check_heads(width: int, heads: int) -> None:
    if width % 2 or (heads > 0 and width % heads):
        raise InputError(f"model.width ({width}) must be even and a multiple of model.heads ({heads}).")
