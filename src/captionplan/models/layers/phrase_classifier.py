"""CompCap's noun-phrase classifier (section 3.1), which LSTM-A5 shares."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.batch import Regions, padded
from captionplan.data.inventory import Words
from captionplan.data.vocabulary import PAD
from captionplan.models.captioner import BasicConfig, Sizes
from captionplan.models.layers.transformer import Dropout
from captionplan.runtime.linear import Linear
from captionplan.runtime.settings import bounded

# An output layer whose classes are sequences of words.


class SpelledOutput(nn.Module):
    """With `shared`, a class's weights are its own plus those of its words.

    "Is sitting on" and "a red hat" are rare, but then gain from all that is learned of "is" and of "red".
    """

    def __init__(
        self, width: int, classes: Sequence[Words], vocabulary: int, bias: Tensor, shared: bool
    ) -> None:
        super().__init__()
        self.own = nn.Linear(width, len(classes))
        self.own.bias = nn.Parameter(bias)
        self.words = nn.Parameter(torch.zeros(vocabulary, width)) if shared else None
        self.spellings = nn.Buffer(
            padded([np.array([*words, PAD]) for words in classes], PAD), persistent=False
        )

    def forward(self, x: Tensor) -> Tensor:
        weight: Tensor = self.own.weight
        if self.words is not None:
            weight = weight + F.embedding_bag(self.spellings, self.words, mode="sum", padding_idx=PAD)
        return F.linear(x, weight, self.own.bias)


def zipf(classes: int) -> Tensor:
    """Shares that add up to 1, for classes in order of frequency. Starting from them saves epochs."""
    shares = 1 / torch.arange(1.0, classes + 1)
    return shares / shares.sum()


# The noun-phrase classifier (section 3.1).
# Shapes: B images, K noun phrases.

SCALED = -1
PHRASES_AN_IMAGE = 4  # roughly, and only to start the classifier from


@dataclass(frozen=True)
class PhraseConfig(BasicConfig):
    count_threshold: int = bounded(SCALED, SCALED)  # phrases and connectors are seen more often than this
    classifier_width: int = bounded(2048, 1, 32768)
    classifier_regions: bool = False  # the paper's classifier sees only the global feature
    shortcuts: bool = False  # let the heads see words directly: a phrase's ends, and each class's


class PhraseClassifier(nn.Module):
    def __init__(self, config: PhraseConfig, sizes: Sizes) -> None:
        super().__init__()
        assert sizes.inventory is not None
        width = config.classifier_width
        self.feature_dropout = Dropout(config.feature_dropout)
        self.whole = Linear(sizes.global_feature, width)
        self.regions = None
        if config.classifier_regions:
            self.regions = nn.Sequential(Linear(sizes.features + 2, width), nn.ReLU(), Linear(width, width))
            self.salience = Linear(width, 1)
        self.hidden = nn.Sequential(
            nn.ReLU(), Dropout(config.dropout), Linear(width, width), nn.ReLU(), Dropout(config.dropout)
        )
        classes = sizes.inventory.phrases
        prior = PHRASES_AN_IMAGE * zipf(len(classes))
        self.output = SpelledOutput(width, classes, sizes.vocabulary, prior.log(), config.shortcuts)

    def forward(self, regions: Regions) -> Tensor:
        """Logits [B, K]."""
        x = self.whole(self.feature_dropout(regions.global_feature))
        if self.regions is not None:
            extras = 4 * torch.stack([regions.areas, regions.confidence], dim=-1)
            each = self.regions(torch.cat([self.feature_dropout(regions.features), extras], dim=-1))
            weights = self.salience(each).masked_fill(~regions.mask[..., None], -torch.inf).softmax(dim=1)
            x = x + (weights * each).sum(dim=1)
        return self.output(self.hidden(x))
