"""Kernel ridge regression from a photo to the share of its captions that have each word.

Shapes: B images, A anchors (training photos), N regions, F feature width, W plan words, P probed words.
"""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.data.batch import Regions
from captionplan.errors import InputError
from captionplan.methods.wordplan.distilling import Distilled, similarity
from captionplan.methods.wordplan.fitted import Fitted
from captionplan.methods.wordplan.settings import Tuning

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
    """The weights [P, A] and the influence [A]. It changes `kernel`, which may be large."""
    kernel.diagonal().add_(ridge)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
    return targets.T @ inverse, 1 / inverse.diag() - ridge
