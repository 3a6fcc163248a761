"""The probe without its photos: one linear layer, over a photo and its nearness to some kinds of scene.

Shapes: B images, A anchors, S scenes, F feature width, P probed words.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.methods.wordplan.fitted import Fitted

SHARPNESS = 2.0  # chosen on coco-small's validation split
PHOTOS_A_SCENE, FEWEST_IN_A_SCENE = 16, 8
TOO_ALIKE = 0.95  # the cosine at which a scene, as of a burst of shots, would give one of them away
CLUSTERING_STEPS, ROUNDS, RIDGE, POINTS_A_PASS = 6, 2, 0.05, 2000


class Distilled(Fitted):
    optional = True

    scenes: Tensor  # [S, F] each the mean of many photos
    weights: Tensor  # [P, F + S + 1]

    def __init__(self) -> None:
        super().__init__()
        for name in ("scenes", "weights"):
            self.register_buffer(name, torch.zeros(0))

    @property
    def present(self) -> bool:
        return self.weights.ndim == 2

    def forward(self, directions: Tensor) -> Tensor:
        """[B, P] from [B, F]."""
        return self._inputs(directions) @ self.weights.T

    def _inputs(self, directions: Tensor) -> Tensor:
        return F.pad(torch.cat([directions, similarity(directions @ self.scenes.T)], dim=1), (0, 1), value=1)

    def fit(self, teacher: Callable[[Tensor], Tensor], anchors: Tensor, taught: Tensor) -> None:
        """To agree with `teacher` around its `anchors` [A, F], and at the photos `taught` to it later."""
        generator = torch.Generator().manual_seed(0)
        scenes, usual = _scenes(anchors, generator)
        if self.present:  # its photos are gone, so the layer is matched around its scenes and words
            scenes = self.scenes
            noise = torch.randn(4 * self.weights.shape[1], taught.shape[1], generator=generator)
            around = F.pad(scenes, (0, 0, 0, 1))
            points = around[torch.arange(len(noise)) % len(around)] + F.normalize(noise, dim=1)
            # A word's weights point towards the photos that had it.
            points = torch.cat([points, self.weights[:, : taught.shape[1]].repeat(ROUNDS, 1)])
        else:
            # At its own anchors the teacher repeats their captions, so it is asked about made-up photos.
            quirks = anchors - usual
            others = (torch.randperm(len(anchors), generator=generator) for _ in range(ROUNDS))
            in_scene = usual.any(dim=1, keepdim=True)
            points = torch.cat([(usual + quirks[other]).where(in_scene, anchors) for other in others])
        repeats = min(max(len(points) // (10 * max(len(taught), 1)), ROUNDS), 10)
        parts = F.normalize(torch.cat([points, taught.repeat(repeats, 1)]), dim=1).split(POINTS_A_PASS)
        targets = torch.cat([teacher(part) for part in parts])
        self.store(scenes=scenes)
        inputs = torch.cat([self._inputs(part) for part in parts])
        gram = inputs.double().T @ inputs.double()
        gram.diagonal()[:-1].add_(RIDGE)
        self.store(weights=torch.linalg.solve(gram, (inputs.T @ targets).double()).T)


def _scenes(anchors: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """[S, F] by k-means, and [A, F] the mean of each anchor's scene, or 0 if it is in none."""
    scenes = anchors[torch.randperm(len(anchors), generator=generator)[: len(anchors) // PHOTOS_A_SCENE]]
    if not len(scenes):
        return scenes, torch.zeros_like(anchors)
    for _ in range(CLUSTERING_STEPS):
        nearest = (anchors @ scenes.T).argmax(dim=1)
        sums = torch.zeros_like(scenes).index_add_(0, nearest, anchors)
        scenes = F.normalize(sums, dim=1)
    sizes = nearest.bincount(minlength=len(scenes))
    kept = (sizes >= FEWEST_IN_A_SCENE) & ((anchors @ scenes.T).amax(dim=0) < TOO_ALIKE)
    return scenes[kept], (sums * kept[:, None] / sizes.clamp(min=1)[:, None])[nearest]


def similarity(cosines: Tensor) -> Tensor:
    return (SHARPNESS * (cosines - 1)).exp()
