"""The recipe keys of any captioner that is built from the Transformer's encoder and decoder."""

from dataclasses import dataclass

from captionplan.errors import InputError
from captionplan.models.layers.encoder import LayerSizes
from captionplan.settings import bounded


@dataclass(frozen=True)
class TransformerConfig:
    width: int = bounded(512, 2, 8192)
    heads: int = bounded(8, 1)
    feed_forward: int = bounded(2048, 1, 32768)
    encoder_layers: int = bounded(3, 0, 48)
    decoder_layers: int = bounded(3, 1, 48)
    dropout: float = bounded(0.1, 0, 0.95)
    feature_dropout: float = bounded(0.1, 0, 0.95)

    def __post_init__(self) -> None:
        if self.width % 2 or (self.heads > 0 and self.width % self.heads):
            raise InputError(
                f"model.width ({self.width}) must be even and a multiple of model.heads ({self.heads})."
            )

    @property
    def layer(self) -> LayerSizes:
        return LayerSizes(self.width, self.heads, self.feed_forward, self.dropout)
