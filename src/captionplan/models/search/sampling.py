"""Writing word by word with no search: the likeliest word, or a random one.

Captions come back as word ids that end in EOS unless cut at `max_words`, and are padded with PAD.
"""

import torch
from torch import Tensor

from captionplan.data.vocabulary import EOS, PAD
from captionplan.models.search.stepper import Stepper, first_step, may_look, word_log_probs


@torch.no_grad()
def sample(
    stepper: Stepper,
    draws: Tensor,
    temperature: float = 1,
    with_greedy: bool = False,
    top_k: int | None = None,
    top_p: float | None = None,
    stop_early: bool = True,
) -> Tensor:
    """[R, C, T] from `draws` [R, C, max_words] in [0, 1). `with_greedy` adds the greedy caption last."""
    rows, count, max_words = draws.shape

    def pick(log_probs: Tensor, step: int) -> Tensor:
        probabilities = (log_probs[:, :count] / temperature).softmax(dim=-1)
        drawn = draw(_likeliest(probabilities, top_k, top_p), draws[..., step, None])
        return torch.cat([drawn, log_probs[:, count:].argmax(dim=-1)], dim=1)

    words = pick(first_step(stepper).expand(-1, count + with_greedy, -1), 0)
    stepper.keep(torch.arange(rows, device=words.device), torch.zeros_like(words))
    written = [words]
    ended = torch.zeros_like(words, dtype=torch.bool)
    for step in range(1, max_words):
        words = pick(word_log_probs(stepper.step(words)), step).masked_fill(ended, PAD)
        ended |= words == EOS
        written.append(words)
        if stop_early and may_look(step, words.device) and ended.all():
            break
    return torch.stack(written, dim=-1)


def _likeliest(probabilities: Tensor, top_k: int | None, top_p: float | None) -> Tensor:
    """Keep `top_k` words (Fan et al. 2018), or the fewest that add up to `top_p` (Holtzman et al. 2020)."""
    if top_k is None and top_p is None:
        return probabilities
    ranked, words = probabilities.topk(min(top_k or probabilities.shape[-1], probabilities.shape[-1]))
    if top_p is not None:
        ranked = ranked.masked_fill(ranked.cumsum(dim=-1) - ranked >= top_p, 0)
    return torch.zeros_like(probabilities).scatter_(-1, words, ranked)


def draw(probabilities: Tensor, draws: Tensor) -> Tensor:
    """One random number a hypothesis, where `torch.multinomial` takes one for every word."""
    cumulative = probabilities.cumsum_(dim=-1)
    point = cumulative[..., -1:] * (1 - draws)  # above 0, so never on a word of probability 0
    return torch.searchsorted(cumulative, point)[..., 0].clamp(max=cumulative.shape[-1] - 1)  # NaN sorts last
