"""What a sampled caption is worth: CIDEr-D, or any weighted sum of scores."""

import numpy as np
import torch
from torch import Tensor

from captionplan.data.dataset import Dataset
from captionplan.data.ragged import Ragged, spans
from captionplan.data.vocabulary import EOS, PAD
from captionplan.metrics.cider import Rarity, similarities
from captionplan.metrics.corpus import Corpus
from captionplan.metrics.overlap import Cider
from captionplan.metrics.sources import NO_SOURCES, Sources
from captionplan.metrics.weighted_sum import WeightedSum


class Reward:
    """On the scores' own scales, where a good caption's CIDEr-D is about 1."""

    def __init__(self, choice: str, dataset: Dataset, sources: Sources = NO_SOURCES) -> None:
        chosen = WeightedSum.parse("The reward", choice)
        self.vocabulary = dataset.vocabulary
        self.cider_weight = chosen.weights.get(Cider.name, 0)
        self.cider = CiderReward(dataset) if self.cider_weight else None
        self.others = chosen.without(Cider.name)
        if self.others.weights:
            self.images = self.others.images(dataset, "train", sources)
            self.others.prepare(list(self.images.values()), as_reward=True)

    def __call__(self, words: Tensor, images: Tensor) -> Tensor:
        """Rewards [B, C] for captions [B, C, T] of the dataset's `images` [B]."""
        rewards = torch.zeros(words.shape[:2], device=words.device)
        if self.cider is not None:
            rewards += self.cider_weight * self.cider(words, images)
        if self.others.weights:
            captions = list(map(self.vocabulary.decode, words.flatten(0, 1).tolist()))
            described = [self.images[image] for image in images.repeat_interleave(words.shape[1]).tolist()]
            rewards += (
                torch.from_numpy(self.others.per_caption(captions, described)).to(rewards).view_as(rewards)
            )
        return rewards


class CiderReward:
    """CIDEr-D on word ids, with document frequencies from the training split.

    The end token counts as a word. Without it, a caption gains by stopping on "with a".
    """

    def __init__(self, dataset: Dataset) -> None:
        self.offsets, tokens = dataset.caption_offsets, dataset.tokens
        self.ended = Ragged.from_lengths(
            np.insert(tokens.values, tokens.offsets[1:], EOS), tokens.lengths + 1
        )
        self.rarity = Rarity(*self._references(np.array(dataset.split("train"))))

    def __call__(self, words: Tensor, images: Tensor) -> Tensor:
        ids = words.cpu().numpy()
        captions = Ragged.from_lengths(ids[real := ids != PAD], real.sum(axis=2).ravel())
        scores = similarities(self.rarity, Corpus(captions, *self._references(images.cpu().numpy())))
        return torch.from_numpy(scores.astype(np.float32).reshape(ids.shape[:2])).to(words.device)

    def _references(self, images: np.ndarray) -> tuple[Ragged, np.ndarray]:
        counts = self.offsets[images + 1] - self.offsets[images]
        return self.ended.take(spans(self.offsets[images], counts)), counts
