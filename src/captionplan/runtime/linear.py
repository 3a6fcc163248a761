"""Linear layers that get the most from a CPU. On a GPU they are PyTorch's own."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# PyTorch gives fp32 products to MKL. That suits Intel's processors, but on AMD's oneDNN is twice as quick.
_ONEDNN = torch.backends.mkldnn.is_available() and "Intel" not in torch.cpu.get_capabilities().get(
    "cpu_name", ""
)
_WORTH_A_CALL = 2**22  # multiplications
# Without AVX-512, MKL is the quicker again once the rows are many.
_MOST_ROWS = math.inf if torch.backends.cpu.get_cpu_capability() == "AVX512" else 256


def round_rows(rows: int) -> int:
    """A few more, since oneDNN compiles a product for each new shape.

    In bf16 that takes longer than running it, and in fp32 a short run would keep a gigabyte of them.
    """
    step = 1 << max(3, rows.bit_length() - 5)
    return -(-rows // step) * step


def _rounded(rows: Tensor) -> Tensor:
    spare = round_rows(len(rows)) - len(rows)
    return F.pad(rows, (0, 0, 0, spare)) if spare else rows


def _spare_rows(x: Tensor) -> int:
    rows = x.shape[:-1].numel()
    in_bf16 = x.is_cpu and torch.is_autocast_enabled("cpu")
    return round_rows(rows) - rows if in_bf16 and x.ndim > 1 else 0


def product(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As `F.linear`."""
    if spare := _spare_rows(input):
        rows = _rounded(input.flatten(0, -2).bfloat16())
        return F.linear(rows, weight, bias)[:-spare].unflatten(0, input.shape[:-1])
    if not _suits_onednn(input, weight):
        return F.linear(input, weight, bias)
    if torch.is_grad_enabled():
        rows = input.reshape(-1, input.shape[-1])
        return _Product.apply(rows, weight, bias, []).view(*input.shape[:-1], -1)
    # oneDNN is 250 times as slow on a weight with gaps, and takes no notice of those in a bias.
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")


def _suits_onednn(input: Tensor, weight: Tensor) -> bool:
    return (
        _ONEDNN
        and input.is_cpu
        and input.dtype == torch.float32
        and input.numel() * len(weight) >= _WORTH_A_CALL
        and input.shape[:-1].numel() <= _MOST_ROWS
        and not torch.is_autocast_enabled("cpu")
    )


class _Product(torch.autograd.Function):
    """`product` of matrices, whose gradients it finds too. `known` holds the output, if there is one."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, known: list[Tensor]) -> Tensor:
        ctx.save_for_backward(input, weight)
        # Detached, since autograd forbids changing in place a view that is made here.
        return known.pop() if known else product(_rounded(input), weight, bias)[: len(input)].detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = (saved.to(gradient.dtype) for saved in ctx.saved_tensors)
        rows, wanted = len(input), ctx.needs_input_grad
        input, gradient = _rounded(input), _rounded(gradient)
        return (
            product(gradient, weight.T, None)[:rows] if wanted[0] else None,
            product(gradient.T, input.T, None) if wanted[1] else None,
            gradient.sum(dim=0) if wanted[2] else None,
            None,
        )


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return product(input, self.weight, self.bias)


class LSTMCell(nn.LSTMCell):
    def forward(self, input: Tensor, hx: tuple[Tensor, ...] | None = None) -> tuple[Tensor, Tensor]:
        spare = _spare_rows(input)
        padded, *state = (F.pad(part, (0, 0, 0, spare)) if spare else part for part in (input, *(hx or ())))
        hidden, cell = super().forward(padded, (state[0], state[1]) if state else None)
        return (hidden[:-spare], cell[:-spare]) if spare else (hidden, cell)


def adopt(model: nn.Module) -> None:
    """Make another library's linear layers these."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear


# SCST computes each sampled word twice: once to draw it, and once for its gradient. This keeps the first.
# The linear layers' outputs are recorded step by step, and the teacher-forced pass takes them in place of its
# own products, which is a fifth of a step's time on a CPU.
# Shapes: R rows, C captions a row, T steps, D a layer's outputs.


def _tokens_by_step(real: Tensor) -> list[tuple[Tensor, ...]]:
    """For each step, its tokens' rows, their captions in those rows, and their places once packed."""
    places = real.flatten().cumsum(0).view(real.shape) - 1
    return [(*own.nonzero().T, places[..., t][own]) for t, own in enumerate(real.unbind(2))]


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
        steps = _tokens_by_step(real) if layers else []
        for layer in layers:
            layer.forward = partial(self._known, layer, steps)  # type: ignore[method-assign]
        try:
            yield
        finally:
            for layer in layers:
                del layer.forward

    def _known(self, layer: Linear, steps: list[tuple[Tensor, ...]], input: Tensor) -> Tensor:
        outputs = self.outputs.pop(layer)
        known = outputs[0].new_empty(len(input), layer.out_features)
        for output, (rows, captions, places) in zip(outputs, steps, strict=True):
            count = output.shape[1]  # which at the first step is one
            known.index_copy_(
                0, places, output.flatten(0, 1).index_select(0, rows * count + captions % count)
            )
        return _Product.apply(input, layer.weight, layer.bias, [known])
