"""The Transformer: attention, the encoder, the decoder with its cache, and the writer around it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.batch import Layout, Packing
from captionplan.data.vocabulary import BOS, PAD
from captionplan.runtime.linear import Linear

# Dropout that is cheap on a CPU.


class Dropout(nn.Dropout):
    """PyTorch's CPU dropout draws a random number for each value. This cuts each draw into four."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0 or input.device.type != "cpu":
            return super().forward(input)
        draws = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        uniform = draws.view(torch.int16)[: input.numel()].view(input.shape)
        kept = uniform >= round(self.p * 2**16) - 2**15
        return input * kept.to(input.dtype).mul_(1 / (1 - self.p))


# Sinusoidal position encoding (HS-PLAN Eq 11-12).


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """[..., width], with sines in the even dimensions and cosines in the odd."""
    rates = 10000 ** (-torch.arange(0, width, 2, device=positions.device) / width)
    angles = positions[..., None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)


# Multi-head attention (HS-PLAN Eq 7-9).
# Shapes: R rows, L queries a row, N keys a row, D width, H heads.


class KeysValues(NamedTuple):
    keys: Tensor  # [R, H, N, D / H]
    values: Tensor

    def take(self, rows: Tensor | slice = slice(None), count: int | None = None) -> "KeysValues":
        return KeysValues(self.keys[:, :, :count][rows], self.values[:, :, :count][rows])


def with_room(source: KeysValues, room: int) -> KeysValues:
    """A copy for decoding from, with `room` for that many keys a row. See `_attend_on_cpu`."""
    rows, heads, filled, depth = source.keys.shape
    dtype = torch.float32 if source.keys.is_cpu else source.keys.dtype
    keys, values = (part.new_empty(rows, heads, room, depth, dtype=dtype) for part in source)
    if keys.is_cpu:
        keys = keys.view(rows, heads, depth, room).mT
    keys[:, :, :filled], values[:, :, :filled] = source
    return KeysValues(keys, values)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """[R, L, D] to [R, H, L, D / H]"""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def attend(queries: Tensor, source: KeysValues, mask: Tensor | None) -> Tensor:
    """Eq 9 in every head. `queries` is [R, L, D], and `mask` [R, N] or [R, L, N] is True for keys to read.

    With no mask it is causal.
    """
    heads = split_heads(queries, source.keys.shape[1])
    mask = None if mask is None else mask.view(len(mask), 1, -1, mask.shape[-1])
    if not heads.is_cpu:
        read = F.scaled_dot_product_attention(heads, *source, attn_mask=mask, is_causal=mask is None)
    else:
        with torch.autocast("cpu", enabled=False):
            read = _attend_on_cpu(heads.float(), KeysValues(*(part.float() for part in source)), mask)
    return read.transpose(1, 2).flatten(2)


def _attend_on_cpu(heads: Tensor, source: KeysValues, mask: Tensor | None) -> Tensor:
    """In fp32, since these small products come in too many shapes to gain from bf16.

    For a step's few queries, plain products and transposed keys are twice as quick as fused attention.
    """
    if mask is None or source.keys.stride(-1) == 1:
        return F.scaled_dot_product_attention(heads, *source, attn_mask=mask, is_causal=mask is None)
    scores = (heads @ source.keys.mT).mul_(heads.shape[-1] ** -0.5)
    return scores.masked_fill_(~mask, -torch.inf).softmax(dim=-1) @ source.values


class Attention(nn.Module):
    """The projections. Callers apply them in the layout that wastes least, and then call `attend`."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = Linear(width, width)
        self.key_value = Linear(width, 2 * width)
        self.out = Linear(width, width)

    def split(self, projected: Tensor) -> KeysValues:
        """`key_value`'s output [R, N, 2D] as keys and values."""
        keys, values = projected.chunk(2, dim=-1)
        return KeysValues(split_heads(keys, self.heads), split_heads(values, self.heads))

    def source(self, x: Tensor) -> KeysValues:
        return self.split(self.key_value(x))

    def forward(self, x: Tensor, source: KeysValues, mask: Tensor, layout: Layout | None = None) -> Tensor:
        """With a `layout`, `x` is packed tokens [tokens, D]."""
        if layout is None:
            return self.out(attend(self.query(x), source, mask))
        return self.out(layout.pack(attend(layout.spread(self.query(x)), source, mask)))


# The Transformer encoder (HS-PLAN Eq 6 and 13-14), and the parts of a layer that the decoder shares.
# Shapes: R rows, N regions, D width.


@dataclass(frozen=True)
class LayerSizes:
    width: int
    heads: int
    feed_forward: int
    dropout: float


class AddNorm(nn.Module):
    def __init__(self, sizes: LayerSizes) -> None:
        super().__init__()
        self.dropout = Dropout(sizes.dropout)
        self.norm = nn.LayerNorm(sizes.width)

    def forward(self, x: Tensor, update: Tensor) -> Tensor:
        return self.norm(x + self.dropout(update))


class FeedForward(nn.Module):
    """Eq 14."""

    def __init__(self, sizes: LayerSizes) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Linear(sizes.width, sizes.feed_forward), nn.GELU(), Linear(sizes.feed_forward, sizes.width)
        )
        self.add_norm = AddNorm(sizes)

    def forward(self, x: Tensor) -> Tensor:
        return self.add_norm(x, self.layers(x))


class EncoderLayer(nn.Module):
    def __init__(self, sizes: LayerSizes) -> None:
        super().__init__()
        self.attention = Attention(sizes.width, sizes.heads)
        self.add_norm = AddNorm(sizes)
        self.feed_forward = FeedForward(sizes)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.feed_forward(self.add_norm(x, self.attention(x, self.attention.source(x), mask)))


class Encoder(nn.Module):
    def __init__(self, sizes: LayerSizes, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(sizes) for _ in range(depth))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """[R, N, D] to the same. It cannot see the order of the N, except through what is added to `x`."""
        for layer in self.layers:
            x = layer(x, mask)
        return x


# The Transformer decoder, with attention on attention (HS-PLAN Eq 15) as an option.
# It runs in two ways that agree: over whole packed sequences for training, and a step at a time from a cache.
# Shapes: R memory rows, N regions, C hypotheses a row, S steps of all a row's hypotheses, D width.


@dataclass
class Cache:
    """A row's hypotheses share its memory's keys and values, and one list of all their past steps.

    Each attends to its own ancestors in that list, so reordering a beam moves a mask and not the keys.
    """

    memory: list[KeysValues]  # one a layer
    mask: Tensor  # [R, N]
    past: list[KeysValues]  # of which S are filled
    ancestors: Tensor  # [R, C, S]
    positions: Tensor  # [the most steps that will be taken, D]
    length: int = 0

    def keep(self, rows: Tensor, parents: Tensor) -> None:
        if len(rows) < len(self.mask):
            self.memory = [source.take(rows) for source in self.memory]
            self.past = [source.take(rows) for source in self.past]
            self.mask = self.mask[rows]
        self.ancestors = self.ancestors[rows[:, None], parents]

    def advance(self) -> list[KeysValues]:
        """Add a step for each hypothesis, and give the used part of `past`, with its last C blank."""
        rows, count, filled = self.ancestors.shape
        if filled + count > self.past[0].keys.shape[2]:
            room = filled + count * (len(self.positions) - self.length)
            self.past = [with_room(source.take(count=filled), room) for source in self.past]
        own = torch.eye(count, dtype=torch.bool, device=self.mask.device).expand(rows, -1, -1)
        self.ancestors, self.length = torch.cat([self.ancestors, own], dim=2), self.length + 1
        return [source.take(count=filled + count) for source in self.past]


class DecoderLayer(nn.Module):
    def __init__(self, sizes: LayerSizes, attention_on_attention: bool) -> None:
        super().__init__()
        self.own = Attention(sizes.width, sizes.heads)
        self.own_norm = AddNorm(sizes)
        self.cross = Attention(sizes.width, sizes.heads)
        self.gate = Linear(sizes.width, 2 * sizes.width) if attention_on_attention else None
        self.cross_norm = AddNorm(sizes)
        self.feed_forward = FeedForward(sizes)

    def forward(self, x: Tensor, packing: Packing, memory: Tensor, mask: Tensor) -> Tensor:
        """`x` is [tokens, D]."""
        own = packing.by_sequence
        past = self.own.split(own.spread(self.own.key_value(x)))
        x = self.own_norm(x, self.own.out(own.pack(attend(own.spread(self.own.query(x)), past, mask=None))))
        return self.read(x, self.source(memory), mask, packing.by_memory)

    def step(self, x: Tensor, past: KeysValues, memory: KeysValues, cache: Cache) -> Tensor:
        """`x` is [R, C, D]. Its keys and values are written into the last C of this layer's `past`."""
        for stored, new in zip(past, self.own.source(x), strict=True):
            stored[:, :, -x.shape[1] :] = new
        x = self.own_norm(x, self.own(x, past, cache.ancestors))
        return self.read(x, memory, cache.mask)

    def source(self, memory: Tensor) -> KeysValues:
        return self.cross.source(memory)

    def read(self, hidden: Tensor, source: KeysValues, mask: Tensor, layout: Layout | None = None) -> Tensor:
        """All that follows self-attention."""
        read = self.cross(hidden, source, mask, layout)
        context = read if self.gate is None else nn.functional.glu(self.gate(hidden + read))  # Eq 15
        return self.feed_forward(self.cross_norm(hidden, context))


MakeLayer = Callable[[LayerSizes, bool], DecoderLayer]


class Decoder(nn.Module):
    """It takes vectors, not ids, and adds their positions: the pointer feeds it regions."""

    def __init__(
        self,
        sizes: LayerSizes,
        depth: int,
        attention_on_attention: bool = False,
        layer: MakeLayer = DecoderLayer,
    ) -> None:
        super().__init__()
        self.width = sizes.width
        self.dropout = Dropout(sizes.dropout)
        self.layers = nn.ModuleList(layer(sizes, attention_on_attention) for _ in range(depth))

    def forward(self, inputs: Tensor, packing: Packing, memory: Tensor, mask: Tensor) -> Tensor:
        """Hidden states [tokens, D] for packed `inputs`, given `memory` [R, N, D]."""
        steps = torch.arange(packing.by_sequence.width, device=inputs.device)
        x = self.dropout(inputs + sinusoids(steps, self.width)[packing.position])
        for layer in self._layers():
            x = layer(x, packing, memory, mask)
        return x

    @torch.no_grad()
    def start(self, memory: Tensor, mask: Tensor, steps: int) -> Cache:
        sources = [with_room(layer.source(memory), memory.shape[1]) for layer in self._layers()]
        past = [source.take(count=0) for source in sources]
        positions = sinusoids(torch.arange(steps, device=memory.device), self.width)
        return Cache(sources, mask, past, mask.new_empty(len(mask), 1, 0), positions)

    @torch.no_grad()
    def step(self, inputs: Tensor, cache: Cache) -> Tensor:
        """Hidden states [R, C, D] for the next `inputs` [R, C, D]."""
        x = self.dropout(inputs + cache.positions[cache.length])
        for layer, past, memory in zip(self._layers(), cache.advance(), cache.memory, strict=True):
            x = layer.step(x, past, memory, cache)
        return x

    def _layers(self) -> Iterator[DecoderLayer]:
        return cast(Iterator[DecoderLayer], iter(self.layers))


# A Transformer decoder over words: embeddings in, logits out (HS-PLAN Eq 16).
# Shapes: R memory rows, N regions, S captions, T words, D width, V vocabulary.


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
