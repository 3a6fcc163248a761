"""SCST's reward: CIDEr-D on word ids, with document frequencies from the training split."""

import numpy as np
import torch
from torch import Tensor

from captionplan.data.dataset import Dataset
from captionplan.data.ragged import Ragged, spans
from captionplan.data.vocabulary import EOS, PAD
from captionplan.metrics.cider import Rarity, similarities
from captionplan.metrics.corpus import Corpus


class CiderReward:
    """The end token counts as a word. Without it, a caption gains by stopping on "with a"."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.rarity = Rarity(*self._references(np.array(dataset.split("train"))))

    def __call__(self, words: Tensor, images: Tensor) -> Tensor:
        """Rewards [B, C] for captions [B, C, T] of the dataset's `images` [B]."""
        flat = words.flatten(0, 1).cpu().numpy()
        captions = Ragged.from_lengths(flat[flat != PAD], (flat != PAD).sum(axis=1))
        scores = similarities(self.rarity, Corpus(captions, *self._references(images.cpu().numpy())))
        return torch.from_numpy(scores).float().view(words.shape[:2]).to(words.device)

    def _references(self, images: np.ndarray) -> tuple[Ragged, np.ndarray]:
        offsets = self.dataset.caption_offsets
        counts = offsets[images + 1] - offsets[images]
        references = self.dataset.tokens.take(spans(offsets[images], counts))
        ended = np.insert(references.values, references.offsets[1:], EOS)
        return Ragged.from_lengths(ended, references.lengths + 1), counts
