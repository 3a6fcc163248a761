"""ROUGE-L (Lin 2004) as pycocoevalcap computes it."""

from collections.abc import Sequence

import torch
from rapidfuzz.distance import LCSseq
from torch import Tensor
from torchmetrics import Metric

BETA = 1.2


def _rouge(caption: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    # pycocoevalcap reads an empty sentence as one empty word, so two empty sentences match.
    caption, references = caption or [""], [reference or [""] for reference in references]
    common = [LCSseq.similarity(caption, reference) for reference in references]
    precision = max(common) / len(caption)
    recall = max(length / len(reference) for length, reference in zip(common, references, strict=True))
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision) if precision else 0.0


class RougeL(Metric):
    higher_is_better = True
    full_state_update = False

    total: Tensor
    images: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.tensor(0, dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("images", torch.tensor(0), dist_reduce_fx="sum")

    def update(
        self, captions: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]
    ) -> None:
        self.total += sum(_rouge(*pair) for pair in zip(captions, references, strict=True))
        self.images += len(captions)

    def compute(self) -> dict[str, Tensor]:
        return {"ROUGE-L": self.total / self.images}
