"""Where a word is in a photo, from SigLIP 2's patches and the word's text vector. See docs/locating.md.

A box is x1, y1, x2, y2, as fractions of the photo.
Shapes: B photos, Q queries, P patches, G patches a side, K boxes, F the towers' width, D width.
"""

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from captionplan import shipped

SHIPPED = shipped.FOLDER / "locator-1.safetensors"
WIDTH, DILATIONS = 64, (1, 2, 3)
VOTERS = 24  # the best patches, which choose a word's box
SAME_THING = 0.4  # the overlap from which two boxes are taken for one


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=0).prod(dim=-1)


def shared_area(one: Tensor, other: Tensor) -> Tensor:
    corners = one[..., :2].maximum(other[..., :2]), one[..., 2:].minimum(other[..., 2:])
    return (corners[1] - corners[0]).clamp(min=0).prod(dim=-1)


def overlap(one: Tensor, other: Tensor) -> Tensor:
    """Intersection over union, of boxes that broadcast."""
    shared = shared_area(one, other)
    return shared / (area(one) + area(other) - shared).clamp(min=1e-9)


def centres(patches: int, device: torch.device | None = None) -> Tensor:
    """[P, 2]"""
    side = math.isqrt(patches)
    steps = (torch.arange(side, device=device) + 0.5) / side
    return torch.cartesian_prod(steps, steps).flip(1)


class Sightings(NamedTuple):
    scores: Tensor  # [Q, P] logits, that a patch is at the middle of the thing
    boxes: Tensor  # [Q, P, 4] what each patch takes its box to be
    present: Tensor  # [Q] logits, that the photo has it at all
    several: Tensor  # [Q] and that it has two or more of like size

    def best(self, count: int = 1) -> tuple[Tensor, Tensor]:
        """Boxes [Q, count, 4] of separate things, the likeliest first, and [Q, count] each one's share."""
        chances, rows = self.scores.softmax(dim=1), torch.arange(len(self.scores))
        boxes, shares = [], []
        for _ in range(count):
            # The best patches vote for boxes that overlap theirs by half. The winner's voters are averaged.
            weights, patches = chances.topk(min(VOTERS, chances.shape[1]))
            offered = self.boxes[rows[:, None], patches]
            votes = (10 * overlap(offered[:, :, None], offered[:, None]) - 5).sigmoid() * weights[:, None]
            winner = votes.sum(dim=2).argmax(dim=1)
            weights = F.normalize(votes[rows, winner], p=1, dim=1, eps=1e-30)
            first = weights[:, None] @ offered
            same = overlap(self.boxes, first) >= SAME_THING
            same[rows, patches[rows, winner]] = True  # so that the first share is never 0
            boxes.append(first[:, 0].clamp(0, 1))
            shares.append((chances * same).sum(dim=1))
            chances = chances * ~(same | (shared_area(self.boxes, first) > 0.8 * area(self.boxes)))
        return torch.stack(boxes, dim=1), torch.stack(shares, dim=1)


class Locator(nn.Module):
    """Its evidence for a word is the word's cosine with each patch, so it serves words that it never met."""

    vectors: Tensor  # [names, F] of the names that it was taught
    spelling: Tensor  # the bytes of those names, one a line
    mean: Tensor  # [F] of the patches
    spread: Tensor

    def __init__(self, features: int, names: int, letters: int) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(names, features, dtype=torch.half))
        self.register_buffer("spelling", torch.zeros(letters, dtype=torch.uint8))
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.see = nn.Linear(features, 2 * WIDTH)
        self.read = nn.Linear(features, WIDTH)
        self.cues = nn.Linear(7, WIDTH)
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(len(DILATIONS) + 1))
        self.convolutions = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, 3, 1, step, step) for step in DILATIONS)
        self.contexts = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in DILATIONS)
        self.point = nn.Linear(WIDTH, 5)
        self.judge = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, 2))

    @classmethod
    def like(cls, weights: Mapping[str, Tensor], prefix: str = "") -> Self:
        """One of their sizes."""
        names, features = weights[f"{prefix}vectors"].shape
        return cls(features, names, len(weights[f"{prefix}spelling"]))

    @property
    def names(self) -> list[str]:
        return bytes(self.spelling.tolist()).decode().split("\n")

    def forward(self, patches: Tensor, words: Tensor, image: Tensor) -> Sightings:
        """Each of `words` [Q, F] is looked for in its `image` [Q] among `patches` [B, P, F]."""
        patches = F.normalize(patches.float(), dim=-1) - self.mean
        words = F.normalize(words.float() - self.vectors.float().mean(dim=0), dim=-1)
        places, rows = centres(patches.shape[1], patches.device), torch.arange(len(words))
        cosines = 20 * (F.normalize(patches, dim=-1) @ words.T)[image, :, rows]
        # What is like the patches that best match a word is more of the same thing.
        plain = F.normalize(patches / self.spread, dim=-1)
        like_best = 4 * ((3 * cosines).softmax(dim=1)[:, None] @ (plain @ plain.mT)[image])[:, 0]
        cues = [cosines, cosines - cosines.amax(dim=1, keepdim=True), cosines - cosines.mean(1, True)]
        cues += [like_best, like_best - like_best.amax(dim=1, keepdim=True)]
        cues += [(2 * axis - 1).expand_as(cosines) for axis in places.T]

        looks, gate = self.see(F.dropout(patches / self.spread, 0.2, self.training))[image].chunk(2, dim=-1)
        meaning = self.read(F.dropout(words * words.shape[1] ** 0.5, 0.2, self.training))[:, None]
        states = looks + gate * meaning + self.cues(torch.stack(cues, dim=-1))
        side = math.isqrt(len(places))
        for norm, convolution, context in zip(self.norms, self.convolutions, self.contexts, strict=False):
            normed = F.gelu(norm(states))
            near = convolution(normed.unflatten(1, (side, side)).permute(0, 3, 1, 2)).flatten(2).mT
            states = states + near + context(normed.mean(dim=1, keepdim=True))

        states = self.norms[-1](states)
        scores, sides = self.point(states).float().split([1, 4], dim=-1)
        sides = (sides - 1.5).sigmoid()
        boxes = torch.cat([places - sides[..., :2], places + sides[..., 2:]], dim=-1)
        summary = torch.cat([(scores.softmax(dim=1) * states).sum(dim=1), states.mean(dim=1)], dim=1)
        return Sightings(scores[..., 0], boxes, *self.judge(summary).float().unbind(dim=1))

    @torch.no_grad()
    def find(self, patches: Tensor, words: Tensor) -> Sightings:
        """In one photo's `patches` [P, F]. The answer is on the CPU."""
        device = self.mean.device
        with torch.autocast(device.type, enabled=False):
            image = torch.zeros(len(words), dtype=torch.long, device=device)
            return Sightings(
                *(part.cpu() for part in self(patches[None].to(device), words.to(device), image))
            )

    @torch.no_grad()
    def likeness(self, patches: Tensor, words: Tensor) -> Tensor:
        """[Q, P] cosines, for a shortlist among more `words` than `find` could take."""
        with torch.autocast(self.mean.device.type, enabled=False):
            patches = F.normalize(patches.to(self.mean), dim=-1) - self.mean
            words = words.to(self.mean) - self.vectors.float().mean(dim=0)
            return (F.normalize(words, dim=-1) @ F.normalize(patches, dim=-1).T).cpu()


@cache
def shipped_locator() -> Locator:
    weights = load_file(SHIPPED)
    with torch.random.fork_rng(devices=[]):
        locator = Locator.like(weights)
    locator.load_state_dict(weights)
    return locator.eval()
