"""The locator's stage: from a dataset's boxes, it learns where a word is, and whether it is there at all.

Shapes: Q queries, K boxes of one name (padded), P patches.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.data.batch import Batch, padded
from captionplan.data.dataset import Dataset
from captionplan.models.stages.stage import Stage, StageSettings, Task
from captionplan.models.wordplan.cues import word_vectors
from captionplan.models.wordplan.network import WordPlan
from captionplan.runtime.settings import bounded
from captionplan.text.lexicon import Lexicon, singular
from captionplan.text.tokens import tokenize
from captionplan.vision.locator import Locator, Sightings, area, centres, overlap

MOST_BOXES = 12  # of one name in an image, the largest first
LIKE_SIZE = 0.25  # the share of the largest box's area from which a second makes them several
SCALED_ON = 100  # photos


@dataclass(frozen=True)
class LocatorSettings(StageSettings):
    lr: float = bounded(3e-3, 0)
    present: int = bounded(6, 1, 100)  # names that each photo is asked for and has, at the most
    absent: int = bounded(3, 1, 100)  # and that it has not
    unnamed: float = bounded(0.3, 0.01, 1)  # the chance of a name that no caption has, against one that does


class Lesson(NamedTuple):
    """One image's."""

    boxes: dict[int, np.ndarray]  # by name
    named: set[int]  # in its captions, in any words
    possible: set[int]  # those, the boxed names, and broader and narrower ones


class LocatorStage(Stage[LocatorSettings]):
    model: WordPlan
    Settings = LocatorSettings
    trains = ("locator",)
    writes = False
    monitor = "val/locating_loss"

    def __init__(self, model: WordPlan, settings: LocatorSettings, task: Task) -> None:
        dataset, held_out = task.dataset, set(map(singular, task.held_out))
        assert dataset.boxes is not None
        rows = dataset.boxes.rows.take(np.array(dataset.split("train"))).values
        counts = np.bincount(rows[:, 0].astype(int), minlength=len(dataset.boxes.names))
        kept = [
            i for i, name in enumerate(dataset.boxes.names) if counts[i] and held_out.isdisjoint(name.split())
        ]
        names = [dataset.boxes.names[i] for i in kept]
        model.locator = task.ranks.from_leader(lambda: _untrained(dataset, names, model.tuning.prompt))
        super().__init__(model, settings, task)
        self.numbers, self.lexicon = (
            {old: new for new, old in enumerate(kept)},
            Lexicon(names, dataset.synonyms),
        )
        self.kin = [
            {i for own in self.lexicon.mentions(tokenize(name)) for i in own.labels} for name in names
        ]
        self.commonness = torch.from_numpy(counts[kept]).float().sqrt()

    @classmethod
    def inputs(cls, dataset: Dataset, settings: LocatorSettings) -> dict[str, Any]:
        return {"boxes": dataset.boxes and dataset.boxes.fingerprint}

    def loss(self, batch: Batch) -> Tensor:
        found, boxes = self._look(batch)
        there = area(boxes[:, 0]) > 0
        several = area(boxes[:, 1]) > LIKE_SIZE * area(boxes[:, 0])
        total = F.binary_cross_entropy_with_logits(found.present, there.float(), reduction="sum") * 2
        total = total + F.binary_cross_entropy_with_logits(
            found.several, several.float(), there / 2, reduction="sum"
        )
        total = total + (placing_loss(found, boxes) * there).sum()
        if not self.training:
            best = Sightings(*(part.cpu() for part in found)).best()[0].to(boxes)
            self.log_share("overlap_by_half", (overlap(best, boxes).amax(dim=1) >= 0.5).sum(), there.sum())
        return batch.share.mean(total / self.settings.present, batch.share.images)

    def validate(self, batch: Batch) -> None:
        self.log_mean("locating_loss", self.loss(batch), batch.share.images)

    def _look(self, batch: Batch) -> tuple[Sightings, Tensor]:
        """With each query's boxes [Q, K, 4], which are all 0 for a thing that is not there."""
        dataset, locator, settings = self.task.dataset, self.model.locator, self.settings
        assert locator is not None
        images, share = batch.images.tolist(), batch.share
        patches = torch.from_numpy(_patches(dataset, images)).to(self.device)
        side = round(patches.shape[1] ** 0.5)
        # Drawn for the whole batch, so that an image is asked the same on whichever rank it is.
        draws = torch.rand(share.images, 1 + len(self.kin), generator=self.generator)[share.first_image :]
        names, owners, boxes = list[int](), list[int](), [np.zeros((MOST_BOXES, 4), np.float32)]
        for i, lesson in enumerate(map(self._lesson, images)):
            race = -draws[i, 1:].clamp(min=1e-9).log()
            weights = {name: 1 if name in lesson.named else settings.unnamed for name in lesson.boxes}
            present = sorted(weights, key=lambda name: float(race[name]) / weights[name])[: settings.present]
            # What the photo looks as if it might have teaches the most.
            lures = 30 * locator.likeness(patches[i], locator.vectors).amax(dim=1)
            lures = lures + self.commonness.log() - race.log()
            lures[list(lesson.possible)] = -torch.inf
            absent = lures.topk(min(settings.absent, int(lures.isfinite().sum()))).indices.tolist()
            own = [lesson.boxes[name] for name in present] + [boxes[0]] * len(absent)
            if self.training and draws[i, 0] < 0.5:
                patches[i] = patches[i].unflatten(0, (side, side)).flip(1).flatten(0, 1)
                own = [
                    (same[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [1, 0, 1, 0]).astype(np.float32) for same in own
                ]
            names, owners, boxes = names + present + absent, owners + [i] * len(own), boxes + own
        image = torch.tensor(owners, dtype=torch.long, device=self.device)
        return locator(patches, locator.vectors[names], image), padded(boxes, 0)[1:].to(self.device)

    def _lesson(self, image: int) -> Lesson:
        """An image with no box may not have been annotated, so anything is possible in it."""
        dataset, by_name = self.task.dataset, defaultdict(list)
        assert dataset.boxes is not None
        for name, *box in dataset.boxes.rows[image].tolist():
            if int(name) in self.numbers and box[0] < box[2] and box[1] < box[3]:
                by_name[self.numbers[int(name)]].append(box)
        boxes = {
            name: np.array(sorted(own, key=_smallness)[:MOST_BOXES], np.float32)
            for name, own in by_name.items()
        }
        captions = map(tokenize, dataset.images[image].references)
        named = {name for words in captions for own in self.lexicon.mentions(words) for name in own.labels}
        possible = named.union(boxes, *(self.kin[name] for name in boxes))
        return Lesson(boxes, named, possible if boxes else set(range(len(self.kin))))


def placing_loss(found: Sightings, boxes: Tensor) -> Tensor:
    """[Q] A patch should score by its nearness to a box's middle, larger boxes first, and give that box."""
    places = centres(found.scores.shape[1], boxes.device)
    middles, sides = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    spreads = (sides / 5).clamp(min=0.35 * len(places) ** -0.5)
    bumps = (-(((places - middles[:, :, None]) / spreads[:, :, None]) ** 2).sum(dim=-1) / 2).softmax(dim=2)
    target, owner = (bumps * area(boxes)[..., None]).max(dim=1)
    target, wanted = F.normalize(target, p=1, dim=1), boxes.gather(1, owner[..., None].expand(-1, -1, 4))
    misfit = 2 * (1 - overlap(found.boxes, wanted)) + 2 * (found.boxes - wanted).abs().sum(dim=-1)
    return (target * (misfit - found.scores.log_softmax(dim=1) + target.clamp(min=1e-9).log())).sum(dim=1)


def _smallness(box: list[float]) -> float:
    return (box[0] - box[2]) * (box[3] - box[1])


def _patches(dataset: Dataset, images: list[int]) -> np.ndarray:
    return np.array([dataset.features.patches(dataset.images[image].row) for image in images])


def _untrained(dataset: Dataset, names: list[str], prompt: str) -> Any:
    spelling = torch.tensor(list("\n".join(names).encode()), dtype=torch.uint8)
    vectors = word_vectors(dataset.features.kind, names, prompt)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        locator = Locator(dataset.features.kind.width, len(names), len(spelling))
    training = dataset.split("train")
    patches = torch.from_numpy(_patches(dataset, training[:: len(training) // SCALED_ON + 1])).float()
    spread, locator.mean = torch.std_mean(F.normalize(patches.flatten(0, 1), dim=1), dim=0)
    locator.spread, locator.vectors, locator.spelling = spread.clamp(min=1e-4), vectors.half(), spelling
    return locator
