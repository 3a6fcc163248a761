"""The plain Transformer (Vaswani et al. 2017) as a captioner: it encodes the regions as a set, and writes.

Shapes: B images, N regions, D width.
"""

from typing import NamedTuple

from torch import Tensor, nn

from captionplan.data.batch import Captions, Plans, Regions
from captionplan.models.captioner import Sizes, TransformerConfig
from captionplan.models.layers.regions import RegionProjection
from captionplan.models.layers.transformer import (
    DecoderLayer,
    Dropout,
    Encoder,
    MakeLayer,
    Writer,
    WriterStepper,
)


class Memory(NamedTuple):
    states: Tensor  # [B, N, D]
    mask: Tensor  # [B, N]


class Transformer(nn.Module):
    Config = TransformerConfig

    def __init__(self, config: TransformerConfig, sizes: Sizes, layer: MakeLayer = DecoderLayer) -> None:
        super().__init__()
        self.projection = RegionProjection(config, sizes)
        self.dropout = Dropout(config.dropout)
        self.encoder = Encoder(config.layer, config.encoder_layers)
        self.writer = Writer(
            config.layer, config.decoder_layers, sizes.vocabulary, attention_on_attention=False, layer=layer
        )

    def encode(self, regions: Regions, plans: Plans | None = None) -> Memory:
        return Memory(self.encoder(self.dropout(self.projection(regions)), regions.mask), regions.mask)

    def word_logits(self, memory: Memory, captions: Captions) -> Tensor:
        return self.writer.packed(captions.words, captions.packing(len(memory.mask)), *memory)

    def stepper(self, memory: Memory, max_words: int) -> WriterStepper:
        return WriterStepper(self.writer, *memory, max_words)
