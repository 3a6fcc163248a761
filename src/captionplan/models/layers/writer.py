"""A Transformer decoder over words: embeddings in, logits out (HS-PLAN Eq 16).

Shapes: R memory rows, N regions, S captions, T words, D width, V vocabulary.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.packing import Packing
from captionplan.data.vocabulary import BOS, PAD
from captionplan.models.layers.decoder import Cache, Decoder, DecoderLayer, MakeLayer
from captionplan.models.layers.encoder import LayerSizes
from captionplan.runtime.linear import Linear


class Writer(nn.Module):
    def __init__(
        self,
        sizes: LayerSizes,
        depth: int,
        vocabulary: int,
        attention_on_attention: bool,
        layer: MakeLayer = DecoderLayer,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, sizes.width)
        # Small weights, scaled up on use, let Adam move a rare word's vector in the few steps that it gets.
        self.scale = sizes.width**0.5
        nn.init.normal_(self.embedding.weight, std=1 / self.scale)
        self.decoder = Decoder(sizes, depth, attention_on_attention, layer)
        self.output = Linear(sizes.width, vocabulary)

    def embed(self, words: Tensor) -> Tensor:
        return self.embedding(words) * self.scale

    def forward(self, words: Tensor, row: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
        """Logits [real words, V] for `words` [S, T], where caption `i` reads `memory[row[i]]`."""
        return self.packed(words, Packing.of(words != PAD, row, len(memory)), memory, mask)

    def packed(self, words: Tensor, packing: Packing, memory: Tensor, mask: Tensor) -> Tensor:
        previous = F.pad(words, (1, 0), value=BOS)[packing.sequence, packing.position]
        return self.output(self.decoder(self.embed(previous), packing, memory, mask))


class WriterStepper:
    def __init__(self, writer: Writer, memory: Tensor, mask: Tensor, max_words: int) -> None:
        self.writer = writer
        self.cache: Cache = writer.decoder.start(memory, mask, max_words)
        self.rows, self.device = len(memory), memory.device

    def step(self, words: Tensor) -> Tensor:
        return self.writer.output(self.writer.decoder.step(self.writer.embed(words), self.cache))

    def keep(self, rows: Tensor, parents: Tensor) -> None:
        self.cache.keep(rows, parents)
