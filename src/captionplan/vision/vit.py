"""SigLIP's vision Transformer, run straight from its weights file.

Importing transformers' own takes longer than all the rest of a first caption. A test compares the two.
Shapes: B photos, P patches, Q queries, D width.
"""

import json
import math
from itertools import count, takewhile
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor

from captionplan.runtime.linear import product

PREFIX = "vision_model."
DEFAULTS = {
    "image_size": 224,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
}  # of config.json


class ViT:
    def __init__(self, weights: Path, config: Path, device: torch.device, dtype: torch.dtype) -> None:
        self.config = DEFAULTS | json.loads(config.read_bytes())["vision_config"]
        with safe_open(weights, "pt") as stored:
            names = [name for name in stored.keys() if name.startswith(PREFIX)]  # noqa: SIM118
            self.weights = {name[len(PREFIX) :]: stored.get_tensor(name).to(device, dtype) for name in names}
        self.width, _, _, self.patch = self.weights["embeddings.patch_embedding.weight"].shape
        layers = (f"encoder.layers.{number}" for number in count())
        self.layers = list(takewhile(lambda layer: f"{layer}.mlp.fc1.weight" in self.weights, layers))

    def patches(self, pixels: Tensor) -> Tensor:
        """[B, P, D] from [B, 3, height, width], between -1 and 1."""
        kernel, bias = self._pair("embeddings.patch_embedding")
        states = F.conv2d(pixels.to(kernel), kernel, bias, self.patch).flatten(2).mT
        states = (states + self.weights["embeddings.position_embedding.weight"]).contiguous()
        for layer in self.layers:
            normed = self._norm(f"{layer}.layer_norm1", states)
            attended = self._attend(
                *(self._linear(f"{layer}.self_attn.{part}_proj", normed) for part in "qkv")
            )
            states = states + self._linear(f"{layer}.self_attn.out_proj", attended)
            states = states + self._mlp(f"{layer}.mlp", self._norm(f"{layer}.layer_norm2", states))
        return self._norm("post_layernorm", states)

    def pool(self, patches: Tensor, inside: Tensor) -> Tensor:
        """[B, Q, D] the head's vector for each of the sets of patches `inside` [Q, P]."""
        probe = self.weights["head.probe"]
        inputs = probe.expand(len(patches), len(inside), -1).contiguous(), *[patches.to(probe)] * 2
        weights, biases = (
            self.weights[f"head.attention.in_proj_{part}"].chunk(3) for part in ("weight", "bias")
        )
        queries, keys, values = map(product, inputs, weights, biases)
        attended = self._attend(queries, keys, values, inside.to(probe.device))
        pooled = self._linear("head.attention.out_proj", attended)
        return pooled + self._mlp("head.mlp", self._norm("head.layernorm", pooled))

    def each(self, patches: Tensor) -> Tensor:
        """[B, P, D] the head's attention to each patch alone, which lies in the text tower's space."""
        weight, bias = (
            self.weights[f"head.attention.in_proj_{part}"].chunk(3)[2] for part in ("weight", "bias")
        )
        return self._linear("head.attention.out_proj", product(patches.to(weight), weight, bias))

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
        heads = self.config["num_attention_heads"]
        queries, keys, values = (
            part.unflatten(2, (heads, -1)).transpose(1, 2) for part in (queries, keys, values)
        )
        return F.scaled_dot_product_attention(queries, keys, values, mask).transpose(1, 2).flatten(2)

    def _mlp(self, name: str, states: Tensor) -> Tensor:
        return self._linear(f"{name}.fc2", _gelu(self._linear(f"{name}.fc1", states)))

    def _linear(self, name: str, states: Tensor) -> Tensor:
        return product(states, *self._pair(name))

    def _norm(self, name: str, states: Tensor) -> Tensor:
        return F.layer_norm(states, [self.width], *self._pair(name), self.config["layer_norm_eps"])

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]


def _gelu(x: Tensor) -> Tensor:
    """GELU's tanh form. A CPU's fp32 tanh is slow, so there (1 + tanh z) / 2 is written as sigmoid(2z)."""
    if not x.is_cpu or x.dtype != torch.float32:
        return F.gelu(x, approximate="tanh")
    scale = 2 * math.sqrt(2 / math.pi)
    return torch.addcmul(x.new_tensor(scale), x, x, value=0.044715 * scale).mul_(x).sigmoid_().mul_(x)
