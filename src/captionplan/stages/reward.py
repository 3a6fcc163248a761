"""SCST's reward: CIDEr-D on word ids, with document frequencies from the training split."""

import numpy as np
import torch
from torch import Tensor

from captionplan.data.dataset import Dataset
from captionplan.data.ragged import Ragged, spans
from captionplan.data.vocabulary import EOS, PAD
from captionplan.metrics.cider import CiderTable


class CiderReward:
    """The end token counts as a word. Without it, a caption gains by stopping on "with a"."""

    def __init__(self, dataset: Dataset) -> None:
        self.training = np.array(dataset.split("train"))
        counts = np.diff(dataset.caption_offsets)[self.training]
        references = dataset.tokens.take(spans(dataset.caption_offsets[self.training], counts))
        ended = np.insert(references.values, references.offsets[1:], EOS)
        self.table = CiderTable(Ragged.from_lengths(ended, references.lengths + 1), counts)

    def __call__(self, words: Tensor, images: Tensor) -> Tensor:
        """Rewards [B, C] for captions [B, C, T] of the training `images` [B]."""
        flat = words.flatten(0, 1).cpu().numpy()
        captions = Ragged.from_lengths(flat[flat != PAD], (flat != PAD).sum(axis=1))
        rows = np.searchsorted(self.training, images.cpu().numpy()).repeat(words.shape[1])
        return (
            torch.from_numpy(self.table.score(captions, rows)).float().view(words.shape[:2]).to(words.device)
        )
