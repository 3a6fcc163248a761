"""SCST computes each sampled word twice: once to draw it, and once for its gradient. This keeps the first.

The linear layers' outputs are recorded step by step, and the teacher-forced pass takes them in place of its
own products, which is a fifth of a step's time on a CPU.

Shapes: R rows, C captions a row, T steps, D a layer's outputs.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.runtime.linear import Linear, round_rows


class _KnownProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, outputs: list[Tensor]
    ) -> Tensor:
        ctx.save_for_backward(input, weight)
        return outputs.pop()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = (saved.to(gradient.dtype) for saved in ctx.saved_tensors)
        rows, wanted = len(input), ctx.needs_input_grad
        if gradient.dtype == torch.bfloat16:
            input, gradient = (F.pad(part, (0, 0, 0, round_rows(rows) - rows)) for part in (input, gradient))
        return (
            (gradient @ weight)[:rows] if wanted[0] else None,
            gradient.T @ input if wanted[1] else None,
            gradient.sum(dim=0) if wanted[2] else None,
            None,
        )


class Replay:
    """For a decoder whose layers read [R, C, ...] at each step, and packed tokens under teacher forcing."""

    def __init__(self, decoder: nn.Module | None) -> None:
        self.layers = [layer for layer in decoder.modules() if type(layer) is Linear] if decoder else []
        self.outputs: dict[nn.Module, list[Tensor]] = defaultdict(list)

    @contextmanager
    def recording(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(
                    layer.register_forward_hook(lambda own, _, out: self.outputs[own].append(out))
                )
            yield

    @contextmanager
    def replaying(self, real: Tensor) -> Iterator[None]:
        """`real` [R, C, T] marks the tokens that are packed. A layer used twice in a step is left alone."""
        layers = [layer for layer in self.layers if len(self.outputs[layer]) == real.shape[2]]
        for layer in layers:
            layer.forward = partial(self._known, layer, real)  # type: ignore[method-assign]
        try:
            yield
        finally:
            for layer in layers:
                del layer.forward

    def _known(self, layer: Linear, real: Tensor, input: Tensor) -> Tensor:
        steps, count = self.outputs.pop(layer), real.shape[1]
        # The first step has one hypothesis a row, and any greedy caption comes after the `count` samples.
        grid = torch.stack([step[:, :count].expand(-1, count, -1) for step in steps], dim=2)
        known = grid.flatten(0, 2).index_select(0, real.flatten().nonzero()[:, 0])
        return _KnownProduct.apply(input, layer.weight, layer.bias, [known])
