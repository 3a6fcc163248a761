"""The probe without its photos: one linear layer, over a photo and its nearness to blends of photos.

Shapes: B images, A anchors, S blends, F feature width, P probed words.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.methods.wordplan.fitted import Fitted
from captionplan.methods.wordplan.settings import Tuning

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
    return (tuning.sharpness * (cosines - 1)).exp()


def _curved(cosines: Tensor, tuning: Tuning) -> Tensor:
    """What `similarity` has beyond its constant and linear terms."""
    return similarity(cosines, tuning) - math.exp(-tuning.sharpness) * (1 + tuning.sharpness * cosines)
