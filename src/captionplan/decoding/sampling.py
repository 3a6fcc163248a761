"""Writing word by word with no search: the likeliest word, or a random one.

Captions come back as word ids that end in EOS unless cut at `max_words`, and are padded with PAD.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from captionplan.data.vocabulary import EOS, PAD
from captionplan.decoding.stepper import Stepper, first_step, word_log_probs


@torch.no_grad()
def greedy(stepper: Stepper, max_words: int) -> Tensor:
    """[R, T]"""
    return _write(stepper, 1, max_words, lambda log_probs: log_probs.argmax(dim=-1))[:, 0]


@torch.no_grad()
def sample(stepper: Stepper, count: int, max_words: int, temperature: float = 1) -> Tensor:
    """[R, count, T]"""
    return _write(stepper, count, max_words, lambda log_probs: _draw(log_probs / temperature))


def _draw(logits: Tensor) -> Tensor:
    """One random number a hypothesis, where `torch.multinomial` takes one for every word."""
    cumulative = logits.softmax(dim=-1).cumsum(dim=-1)
    total = cumulative[..., -1:]
    point = total * (1 - torch.rand_like(total))  # in (0, total], so never on a word of probability 0
    return torch.searchsorted(cumulative, point)[..., 0].clamp(max=logits.shape[-1] - 1)  # NaN sorts last


def _write(stepper: Stepper, count: int, max_words: int, pick: Callable[[Tensor], Tensor]) -> Tensor:
    words = pick(first_step(stepper).expand(-1, count, -1).contiguous())
    if count > 1:
        stepper.keep(torch.arange(len(words), device=words.device), torch.zeros_like(words))
    written = [words]
    ended = torch.zeros_like(words, dtype=torch.bool)
    while len(written) < max_words and not ended.all():
        words = pick(word_log_probs(stepper.step(words))).masked_fill(ended, PAD)
        ended |= words == EOS
        written.append(words)
    return torch.stack(written, dim=-1)
