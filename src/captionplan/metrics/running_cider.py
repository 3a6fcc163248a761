"""CIDEr-D over batches, for validation."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from captionplan.data.ragged import Ragged, spans
from captionplan.metrics.cider import cider_d
from captionplan.metrics.corpus import Corpus


@lru_cache(maxsize=2**16)
def _word_code(word: str) -> int:
    """The same integer in every process, since torchmetrics gathers tensors and not strings."""
    return int.from_bytes(hashlib.blake2b(word.encode(), digest_size=7).digest())


class CiderD(Metric):
    """Document frequencies come from the references of the images that are scored."""

    higher_is_better = True
    full_state_update = False

    words: list[Tensor]
    lengths: list[Tensor]
    sentences: list[Tensor]  # for each image: 1 for its caption, which comes first, plus its references

    def __init__(self) -> None:
        super().__init__()
        for name in ("words", "lengths", "sentences"):
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(
        self, captions: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]
    ) -> None:
        def tensor(values: list[int]) -> Tensor:
            return torch.tensor(values, dtype=torch.long, device=self.device)

        groups = [[caption, *truths] for caption, truths in zip(captions, references, strict=True)]
        self.words.append(tensor([_word_code(word) for group in groups for words in group for word in words]))
        self.lengths.append(tensor([len(words) for group in groups for words in group]))
        self.sentences.append(tensor([len(group) for group in groups]))

    def compute(self) -> dict[str, Tensor]:
        words, lengths, counts = (
            dim_zero_cat(s).cpu().numpy() for s in (self.words, self.lengths, self.sentences)
        )
        sentences, starts = Ragged.from_lengths(words, lengths), np.cumsum(counts) - counts
        corpus = Corpus(sentences.take(starts), sentences.take(spans(starts + 1, counts - 1)), counts - 1)
        return {name: torch.tensor(value, dtype=torch.float64) for name, value in cider_d(corpus).items()}
