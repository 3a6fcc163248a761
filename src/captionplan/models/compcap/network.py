"""CompCap's three networks, which share no weights and are trained apart.

Shapes: B images, N regions, K noun phrases, L connectors, P phrases or pairs of them, T words, D width.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.batch import Regions
from captionplan.models.captioner import Sizes
from captionplan.models.compcap.encoder import PhraseEncoder, Scene, SceneProjection
from captionplan.models.compcap.spelled import SpelledOutput, zipf
from captionplan.models.layers.dropout import Dropout
from captionplan.settings import bounded

SCALED = -1
PHRASES_AN_IMAGE = 4  # roughly, and only to start the classifier from


@dataclass(frozen=True)
class CompCapConfig:
    count_threshold: int = bounded(SCALED, SCALED)  # phrases and connectors are seen more often than this
    classifier_width: int = bounded(2048, 1, 32768)
    classifier_regions: bool = False  # the paper's classifier sees only the global feature
    width: int = bounded(512, 1, 8192)
    shortcuts: bool = False  # let the heads see words directly: a phrase's ends, and each class's
    dropout: float = bounded(0.1, 0, 0.95)
    feature_dropout: float = bounded(0.1, 0, 0.95)


class PhraseClassifier(nn.Module):
    """Section 3.1."""

    def __init__(self, config: CompCapConfig, sizes: Sizes) -> None:
        super().__init__()
        assert sizes.inventory is not None
        width = config.classifier_width
        self.feature_dropout = Dropout(config.feature_dropout)
        self.whole = nn.Linear(sizes.global_feature, width)
        self.regions = None
        if config.classifier_regions:
            self.regions = nn.Sequential(
                nn.Linear(sizes.features + 2, width), nn.ReLU(), nn.Linear(width, width)
            )
            self.salience = nn.Linear(width, 1)
        self.hidden = nn.Sequential(
            nn.ReLU(), Dropout(config.dropout), nn.Linear(width, width), nn.ReLU(), Dropout(config.dropout)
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


class Connector(nn.Module):
    """The C-module. Its last class is the negative one: the two phrases do not join."""

    def __init__(self, config: CompCapConfig, sizes: Sizes) -> None:
        super().__init__()
        assert sizes.inventory is not None
        width, self.negative = config.width, len(sizes.inventory.connectors)
        self.scene = SceneProjection(sizes, width, config.feature_dropout)
        self.left = PhraseEncoder(sizes.vocabulary, width, config.dropout, config.shortcuts)
        self.right = PhraseEncoder(sizes.vocabulary, width, config.dropout, config.shortcuts)
        # Eq 1 as printed is linear, and so could not relate the left phrase to the right.
        self.head = nn.Sequential(nn.Linear(2 * width, width), nn.GELU(), nn.Linear(width, width), nn.GELU())
        classes, prior = [*sizes.inventory.connectors, ()], F.pad(zipf(self.negative), (0, 1), value=1)
        self.output = SpelledOutput(width, classes, sizes.vocabulary, prior.log(), config.shortcuts)

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        """Eq 1's logits [P, L + 1], from the two encoders' outputs [P, D]."""
        return self.output(self.head(torch.cat([left, right], dim=1)))


class Completeness(nn.Module):
    """The E-module."""

    def __init__(self, config: CompCapConfig, sizes: Sizes) -> None:
        super().__init__()
        self.scene = SceneProjection(sizes, config.width, config.feature_dropout)
        self.encoder = PhraseEncoder(sizes.vocabulary, config.width, config.dropout, config.shortcuts)
        self.output = nn.Linear(config.width, 1)

    def forward(self, scene: Scene, words: Tensor, image: Tensor) -> Tensor:
        """Eq 3's logits [P] for `words` [P, T]."""
        return self.output(self.encoder(scene, words, image))[:, 0]


class CompCap(nn.Module):
    """Each part has the name of the stage that trains it."""

    Config = CompCapConfig

    def __init__(self, config: CompCapConfig, sizes: Sizes) -> None:
        super().__init__()
        self.phrases = PhraseClassifier(config, sizes)
        self.connector = Connector(config, sizes)
        self.completeness = Completeness(config, sizes)
