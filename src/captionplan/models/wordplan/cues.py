"""The planner's two sources of evidence for a word: the text tower, and a probe fitted to training photos."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.data.batch import Regions
from captionplan.models.wordplan.library import Fitted
from captionplan.models.wordplan.settings import Tuning
from captionplan.runtime.errors import InputError
from captionplan.vision.image import FeatureKind
from captionplan.vision.siglip2 import TextTower

# What a text tower makes of each plan word in a photo. Their vectors are kept, so it need not run again.
# The first region is the whole photo, and the others are windows on it.
# Shapes: B images, A training photos, N regions, F feature width, W plan words.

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


# The probe without its photos: one linear layer, over a photo and its nearness to blends of photos.
# Shapes: B images, A anchors, S blends, F feature width, P probed words.

PHOTOS_A_BLEND = 4
TOO_ALIKE = 0.95  # the cosine at which a blend, as of a burst of shots, would give one of them away


class Distilled(Fitted):
    blends: Tensor  # [S, F] each the mean of several photos
    weights: Tensor  # [P, 1 + F + S]

    def __init__(self, tuning: Tuning) -> None:
        super().__init__(tuning)
        for name in ("blends", "weights"):
            self.register_buffer(name, torch.zeros(0))

    @property
    def present(self) -> bool:
        return self.weights.ndim == 2

    def forward(self, directions: Tensor) -> Tensor:
        """[B, P] from [B, F]."""
        inputs = torch.cat(
            [F.pad(directions, (1, 0), value=1), _curved(directions @ self.blends.T, self.tuning)], dim=1
        )
        return inputs @ self.weights.T

    def add(self, anchors: Tensor, weights: Tensor, constants: Tensor) -> None:
        """Take over `similarity(photos @ anchors.T) @ weights.T + constants`, for [A, F], [P, A] and [P].

        It repeats the regression that gave `weights`. The kernel's linear part is kept whole, and the rest
        is seen through the blends (Nystrom's method).
        """
        tuning = self.tuning
        blends, flat = _blends(anchors), math.exp(-tuning.sharpness)
        straight = F.pad(anchors, (1, 0), value=1)
        inputs = torch.cat([straight, _curved(anchors @ blends.T, tuning)], dim=1).double()
        targets = torch.cat(
            [similarity(part @ anchors.T, tuning) @ weights.T for part in anchors.split(2000)]
        )
        costs = torch.tensor([1 / flat] + [1 / (flat * tuning.sharpness)] * anchors.shape[1])
        penalty = torch.block_diag(
            costs.diag(), _curved(blends @ blends.T, tuning) + 1e-4 * torch.eye(len(blends))
        )
        layer = torch.linalg.solve(
            inputs.T @ inputs + tuning.ridge * penalty,
            inputs.T @ (targets + tuning.ridge * weights.T).double(),
        ).T.float()
        layer[:, 0] += constants
        if self.present:
            width = straight.shape[1]
            layer[:, :width] += self.weights[:, :width]
            layer = torch.cat([layer, self.weights[:, width:]], dim=1)
            blends = torch.cat([blends, self.blends])
        self.store(blends=blends, weights=layer)


def _blends(anchors: Tensor) -> Tensor:
    """[S, F] the means of groups of neighbours. No photo is in two, so none can be solved for."""
    free, blends = torch.ones(len(anchors), dtype=torch.bool), [anchors[:0]]
    for _ in range(len(anchors) // PHOTOS_A_BLEND):
        cosines = anchors @ anchors[free.byte().argmax()]
        group = cosines.masked_fill(~free, -2).topk(PHOTOS_A_BLEND).indices
        free[group] = False
        blends.append(F.normalize(anchors[group].mean(dim=0, keepdim=True)))
    found = torch.cat(blends)
    return found[(found @ anchors.T).amax(dim=1) < TOO_ALIKE]


def similarity(cosines: Tensor, tuning: Tuning) -> Tensor:
    return (cosines - 1).mul_(tuning.sharpness).exp_()


def _curved(cosines: Tensor, tuning: Tuning) -> Tensor:
    """What `similarity` has beyond its constant and linear terms."""
    return similarity(cosines, tuning) - math.exp(-tuning.sharpness) * (1 + tuning.sharpness * cosines)


# Kernel ridge regression from a photo to the share of its captions that have each word.
# Shapes: B images, A anchors (training photos), N regions, F feature width, W plan words, P probed words.

FEWEST_TO_SHARE = 3  # photos
SAME_PHOTO = 0.999  # a cosine


def summary(regions: Regions) -> Tensor:
    """[B, F] the whole photo's direction, plus the mean of its regions'."""
    mask = regions.mask[..., None]
    mean = (F.normalize(regions.features, dim=-1) * mask).sum(dim=1) / mask.sum(dim=1)
    whole = F.normalize(regions.global_feature, dim=-1)
    return mean + whole if whole.shape == mean.shape else torch.cat([mean, whole], dim=1)


class Probe(Fitted):
    centre: Tensor  # [F]
    anchors: Tensor  # [A, F]
    usual: Tensor  # [A] taken off the kernel, or the rounding errors of `weights` would add up
    weights: Tensor  # [P, A]
    means: Tensor  # [P]
    influence: Tensor  # [A] by how many times its `weights` an anchor's own captions move its prediction
    probed: Tensor  # [W] True for the P

    def __init__(self, tuning: Tuning) -> None:
        super().__init__(tuning)
        for name in ("centre", "usual", "means", "influence"):
            self.register_buffer(name, torch.zeros(0))
        for name in ("anchors", "weights"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.half))
        self.register_buffer("probed", torch.zeros(0, dtype=torch.bool))
        self.distilled = Distilled(self.tuning)  # in an export, for the anchors that it lacks

    def fit(self, summaries: Tensor, shares: Tensor) -> None:
        """From [A, F] and [A, W]."""
        probed = (shares > 0).sum(dim=0) >= self.tuning.probed_from
        centre, means = summaries.mean(dim=0), shares[:, probed].mean(dim=0)
        anchors = F.normalize(summaries - centre, dim=1)
        kernel = similarity(anchors @ anchors.T, self.tuning)
        usual = kernel.mean(dim=0)
        weights, influence = _solve(kernel, shares[:, probed] - means, self.tuning.ridge)
        self.store(centre=centre, anchors=anchors, usual=usual, influence=influence)
        self.store(weights=weights, means=means + weights @ usual, probed=probed)
        self.distilled = Distilled(self.tuning)

    def distil(self) -> None:
        """Give up the anchors for a layer that predicts much the same."""
        anchors = self.anchors.float()
        if not len(anchors):
            return
        if not self.distilled.present and len(anchors) < FEWEST_TO_SHARE:
            raise InputError(
                f"A model of under {FEWEST_TO_SHARE} photos would give them away. Train it on more."
            )
        weights = self.weights.float()
        self.distilled.add(anchors, weights, self.means - weights @ self.usual)
        self.store(anchors=anchors[:0], weights=self.weights[:, :0], means=torch.zeros_like(self.means))
        self.store(usual=self.usual[:0], influence=self.influence[:0])

    def extend(self, summaries: Tensor, shares: Tensor) -> None:
        """Add anchors that correct what it predicts for them. `shares` may end with new plan words.

        Their kernel is 0 between unrelated photos, so what they teach stays near them.
        """
        added = shares.shape[1] - len(self.probed)
        before = F.pad(self.probed, (0, added))
        probed = before | ((shares > 0).sum(dim=0) >= self.tuning.probed_from)
        errors = shares - F.pad(self._predict(summaries), (0, added))
        anchors = F.normalize(summaries - self.centre, dim=1)
        unrelated = similarity(torch.zeros(len(anchors)), self.tuning)
        weights, influence = _solve(
            similarity(anchors @ anchors.T, self.tuning) - unrelated, errors[:, probed], self.tuning.ridge
        )

        earlier, means = torch.zeros(len(weights), len(self.anchors)), torch.zeros(len(weights))
        earlier[before[probed]], means[before[probed]] = self.weights.float(), self.means
        if self.distilled.present:
            layer = torch.zeros(len(weights), self.distilled.weights.shape[1])
            layer[before[probed]] = self.distilled.weights
            self.distilled.store(weights=layer)
        self.store(
            anchors=torch.cat([self.anchors.float(), anchors]),
            usual=torch.cat([self.usual, unrelated]),
            influence=torch.cat([torch.zeros_like(self.influence), influence]),
            weights=torch.cat([earlier, weights], dim=1),
            means=means,
            probed=probed,
        )

    def forward(self, regions: Regions, leave_out: bool = False) -> Tensor:
        """[B, W], with 0 for the words that are not probed.

        With `leave_out`, an anchor gets exactly what a probe fitted to the other anchors would give it, so
        that the stages which train on these predictions meet them as noisy as they are for a new photo.
        """
        return self._predict(summary(regions), leave_out)

    def _predict(self, summaries: Tensor, leave_out: bool = False) -> Tensor:
        shares = self.centre.new_zeros(len(summaries), len(self.probed))
        shares[:, self.probed] = self._shares(F.normalize(summaries - self.centre, dim=1), leave_out).float()
        return shares

    def _shares(self, directions: Tensor, leave_out: bool = False) -> Tensor:
        """[B, P]"""
        anchors, weights = self._in_full_precision
        cosines = directions @ anchors.T
        kernel = similarity(cosines, self.tuning) - self.usual
        if leave_out and len(anchors):
            nearness, nearest = (cosines * (self.influence != 0)).max(dim=1, keepdim=True)
            kernel = kernel.scatter_add(1, nearest, -self.influence[nearest] * (nearness > SAME_PHOTO))
        shares = kernel @ weights.T + self.means
        return shares + self.distilled(directions) if self.distilled.present else shares

    @cached_property
    def _in_full_precision(self) -> tuple[Tensor, Tensor]:
        return self.anchors.float(), self.weights.float()

    def forget(self) -> None:
        vars(self).pop("_in_full_precision", None)


def _solve(kernel: Tensor, targets: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """The weights [P, A] and the influence [A]. It overwrites the symmetric `kernel`, which may be large."""
    kernel.diagonal().add_(ridge)
    factor = torch.linalg.cholesky(kernel.T, out=kernel.T)  # by columns, so that LAPACK needs no copy
    inverse = torch.cholesky_inverse(factor, out=factor)
    return targets.T @ inverse, 1 / inverse.diag() - ridge
