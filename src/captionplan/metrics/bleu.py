"""Corpus BLEU-1 to BLEU-4 (Papineni et al. 2002) as pycocoevalcap computes them."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric

from captionplan.metrics.ngrams import ORDERS

# pycocoevalcap adds these to every numerator and denominator.
_TINY, _SMALL = 1e-15, 1e-9


def _grams(words: Sequence[str], n: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(words[i:] for i in range(n)), strict=False))


class Bleu(Metric):
    higher_is_better = True
    full_state_update = False

    matched: Tensor
    proposed: Tensor
    reference_length: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("matched", torch.zeros(ORDERS, dtype=torch.long), dist_reduce_fx="sum")
        self.add_state("proposed", torch.zeros(ORDERS, dtype=torch.long), dist_reduce_fx="sum")
        self.add_state("reference_length", torch.tensor(0), dist_reduce_fx="sum")

    def update(
        self, captions: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]
    ) -> None:
        matched, proposed, reference_length = [0] * ORDERS, [0] * ORDERS, 0
        for caption, truths in zip(captions, references, strict=True):
            reference_length += min((abs(len(truth) - len(caption)), len(truth)) for truth in truths)[1]
            for order in range(ORDERS):
                ours, theirs = _grams(caption, order + 1), [_grams(truth, order + 1) for truth in truths]
                proposed[order] += ours.total()
                matched[order] += sum(
                    min(n, max(other[gram] for other in theirs)) for gram, n in ours.items()
                )
        self.matched += self.matched.new_tensor(matched)
        self.proposed += self.proposed.new_tensor(proposed)
        self.reference_length += reference_length

    def compute(self) -> dict[str, Tensor]:
        precisions = (self.matched.double() + _TINY) / (self.proposed.double() + _SMALL)
        ratio = (self.proposed[0].double() + _TINY) / (self.reference_length.double() + _SMALL)
        brevity = (1 - 1 / ratio).exp().clamp(max=1)
        return {f"BLEU-{n}": brevity * precisions[:n].prod() ** (1 / n) for n in range(1, ORDERS + 1)}
