"""The log-likelihood of words, with a gradient that takes one pass over the [words, V] table and not four."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class _Likelihood(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, words: Tensor, smoothing: float, normalise: Callable[[Tensor], Tensor]
    ) -> Tensor:
        log_probs = normalise(logits)
        chosen = log_probs.gather(1, words[:, None])[:, 0]
        ctx.log_probs, ctx.words, ctx.smoothing = log_probs, words, smoothing
        return chosen.lerp(log_probs.mean(dim=1), smoothing) if smoothing else chosen

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        table, gradient = ctx.log_probs.exp_(), gradient[:, None]
        del ctx.log_probs  # it is used up, so a second backward pass fails and does not mislead
        if ctx.smoothing:
            table -= ctx.smoothing / table.shape[1]
        table *= -gradient
        return table.scatter_add_(1, ctx.words[:, None], gradient * (1 - ctx.smoothing)), None, None, None


def log_likelihood(
    logits: Tensor,
    words: Tensor,
    smoothing: float = 0,
    normalise: Callable[[Tensor], Tensor] = lambda logits: logits.log_softmax(-1, torch.float32),
) -> Tensor:
    """[words], the negative of `F.cross_entropy`. `normalise` is a log-softmax, which may rule words out."""
    return _Likelihood.apply(logits, words, smoothing, normalise)
