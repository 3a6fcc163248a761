import math

import pytest
import torch
from torch import nn

from captionplan.data.batch import Packing
from captionplan.models.layers.transformer import DecoderLayer, Dropout, EncoderLayer, LayerSizes, sinusoids

SIZES = LayerSizes(width=8, heads=2, feed_forward=16, dropout=0.0)
MASK = torch.tensor([[True] * 5, [True] * 3 + [False] * 2])


def torch_attention(ours):
    theirs = nn.MultiheadAttention(8, 2, batch_first=True)
    theirs.in_proj_weight.data = torch.cat([ours.query.weight, ours.key_value.weight])
    theirs.in_proj_bias.data = torch.cat([ours.query.bias, ours.key_value.bias])
    theirs.out_proj = ours.out
    return theirs


def test_the_encoder_layer_equals_pytorchs():
    ours = EncoderLayer(SIZES)
    theirs = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
    theirs.self_attn = torch_attention(ours.attention)
    theirs.linear1, _, theirs.linear2 = ours.feed_forward.layers
    x = torch.randn(2, 5, 8)
    torch.testing.assert_close(ours(x, MASK), theirs(x, src_key_padding_mask=~MASK))


def test_the_packed_decoder_layer_is_equation_15_on_padded_sequences():
    layer, x, memory = (
        DecoderLayer(SIZES, attention_on_attention=True),
        torch.randn(3, 4, 8),
        torch.randn(2, 5, 8),
    )
    real, row = torch.arange(4) < torch.tensor([[2], [4], [3]]), torch.tensor([1, 0, 1])

    future = torch.ones(4, 4, dtype=torch.bool).triu(1)
    h = layer.own_norm(x, torch_attention(layer.own)(x, x, x, attn_mask=future)[0])
    read = torch_attention(layer.cross)(h, memory[row], memory[row], key_padding_mask=~MASK[row])[0]
    information, gate = layer.gate(h + read).chunk(2, dim=-1)
    expected = layer.feed_forward(layer.cross_norm(h, gate.sigmoid() * information))
    torch.testing.assert_close(layer(x[real], Packing.of(real, row, 2), memory, MASK), expected[real])


def test_position_encoding_is_equations_11_and_12():
    angles = [3 / 10000 ** (2 * i / 6) for i in range(3)]
    expected = [wave(angle) for angle in angles for wave in (math.sin, math.cos)]
    assert sinusoids(torch.tensor(3), 6).tolist() == pytest.approx(expected, abs=1e-6)


def test_dropout_drops_its_share_evenly_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(50_001, 4))
    assert (dropped == 0).float().mean(dim=0).tolist() == pytest.approx([0.3] * 4, abs=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    assert Dropout(0.3).eval()(torch.ones(7)).tolist() == [1] * 7
