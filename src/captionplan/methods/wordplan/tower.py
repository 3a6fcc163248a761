"""What a text tower makes of each plan word in a photo. Their vectors are kept, so it need not run again.

The first region is the whole photo, and the others are windows on it.
Shapes: B images, A training photos, N regions, F feature width, W plan words.
"""

from collections.abc import Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.backbones.siglip2 import TextTower
from captionplan.data.batch import Regions
from captionplan.data.image import FeatureKind
from captionplan.methods.wordplan.fitted import Fitted
from captionplan.methods.wordplan.settings import Tuning

CUES = 5


def word_vectors(kind: FeatureKind, words: Sequence[str], prompt: str) -> Tensor:
    """[W, F], or none for features that are in no text tower's space."""
    if kind.source["name"] != "siglip2" or not words:
        return torch.zeros(0)
    return _text_tower(kind.source["model"]).embed_cached([prompt.replace("{}", word) for word in words])


_text_tower = lru_cache(1)(TextTower)


class Tower(Fitted):
    vectors: Tensor  # [W, F], or empty for features that have no text tower
    means: Tensor  # [2 W] of `matches` over the training photos
    spreads: Tensor  # [2 W]
    centre: Tensor  # [F] the mean direction of the training photos

    def __init__(self, tuning: Tuning) -> None:
        super().__init__(tuning)
        self.register_buffer("vectors", torch.zeros(0, dtype=torch.half))
        for name in ("means", "spreads", "centre"):
            self.register_buffer(name, torch.zeros(0))

    @property
    def present(self) -> bool:
        return len(self.vectors) > 0

    def cosines(self, regions: Regions) -> Tensor:
        """[B, N, W]"""
        return F.normalize(regions.features, dim=-1) @ self.vectors.float().T

    def matches(self, regions: Regions) -> Tensor:
        """[B, 2, W] each word's cosine with the whole photo, and with its best window."""
        cosines = self.cosines(regions)
        return torch.stack([cosines[:, 0], cosines[:, 1:].amax(dim=1)], dim=1)

    def fit(self, matches: Tensor, wholes: Tensor) -> None:
        """From [A, 2, W] and [A, F]. Some words are near every photo, so each has a mean of its own."""
        self.store(means=matches.mean(dim=0).flatten(), centre=F.normalize(wholes, dim=1).mean(dim=0))
        self.store(spreads=self._centred(matches).std(dim=0, correction=0).clamp(min=1e-4).flatten())

    def including(self, vectors: Tensor) -> "Tower":
        """With more words [K, F], whose means and spreads are estimated without the training photos."""
        means, spreads = self.means.view(2, -1), self.spreads.view(2, -1)
        vectors, lead = vectors.to(self.centre), (means - means[0]).mean(dim=1, keepdim=True)
        typical = spreads.median(dim=1, keepdim=True).values.expand(-1, len(vectors))
        tower = Tower(self.tuning).to(self.centre.device)
        tower.store(
            vectors=torch.cat([self.vectors.float(), vectors]),
            means=torch.cat([means, vectors @ self.centre + lead], dim=1).flatten(),
            spreads=torch.cat([spreads, typical], dim=1).flatten(),
            centre=self.centre,
        )
        return tower

    def nearest(self, vectors: Tensor) -> Tensor:
        """[K, W] how like each plan word is to other words [K, F], apart from what all words share."""
        own = self.vectors.float()
        common = own.mean(dim=0)
        return F.normalize(vectors.to(own) - common, dim=1) @ F.normalize(own - common, dim=1).T

    def forward(self, regions: Regions) -> Tensor:
        """[B, CUES, W], of which the first is how far the whole photo is above the word's usual cosine."""
        matches = self.matches(regions)
        centred = self._centred(matches)
        behind_best = matches[:, :1] - matches[:, :1].amax(dim=2, keepdim=True)
        return torch.cat(
            [
                self.tuning.cue_scale * centred,
                centred / self.spreads.view(2, -1),
                self.tuning.cue_scale / 2 * behind_best,
            ],
            dim=1,
        )

    def _centred(self, matches: Tensor) -> Tensor:
        above = matches - self.means.view(2, -1)
        return above - above.mean(dim=2, keepdim=True)
