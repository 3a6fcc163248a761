"""Multi-head attention (HS-PLAN Eq 7-9).

Shapes: R rows, L queries a row, N keys a row, D width, H heads.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.packing import Layout
from captionplan.runtime.linear import Linear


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
