"""HS-PLAN's own stages: the pointer alone, and then with the captioner."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from captionplan.data.batch import Batch
from captionplan.data.dataset import Dataset
from captionplan.metrics.plan_order import PlanOrder
from captionplan.models.hsplan.network import HSPlan
from captionplan.models.stages.captioner import caption_loss
from captionplan.models.stages.scored_by import CIDER, spell
from captionplan.models.stages.stage import Stage, StageSettings, Task, finished
from captionplan.models.stages.validation import CaptionValidation
from captionplan.runtime.settings import bounded
from captionplan.text.lexicon import Movable, movable

# Stage 1: the pointer network learns the oracle plans (HS-PLAN Eq 17).


class PointerStage(Stage[StageSettings]):
    seed_offset = 0
    skips_weights = False
    writes = False
    monitor = "val/plan_loss"
    trains = ("reconstruction", "pointer")
    model: HSPlan

    def __init__(self, model: HSPlan, settings: StageSettings, task: Task) -> None:
        super().__init__(model, settings, task)
        assert model.pointer is not None
        self.order = PlanOrder()

    def loss(self, batch: Batch) -> Tensor:
        total = self.model.plan_loss(self.model.reconstruction(batch.regions), batch.regions, batch.plans)
        return batch.share.mean(total, batch.share.captions)

    def validate(self, batch: Batch) -> None:
        self.log_mean("plan_loss", self.loss(batch), batch.share.captions)
        self.order.update(self.model.rank(batch.regions), batch.plans)

    def scores(self) -> dict[str, float]:
        return {f"plan_{name}": share.item() for name, share in finished(self.order).items()}


# Captions in another order than people wrote them, so that a model learns to follow unusual plans.
# References nearly always name the actor first. With "on the grass a dog runs" under the plan (grass, dog),
# the plan is all that tells the model how to begin.
# Shapes: S captions, T words or steps.


class Fronting(nn.Module):
    phrases: Tensor  # [the dataset's captions, 3]
    offsets: Tensor

    def __init__(self, dataset: Dataset, max_words: int) -> None:
        super().__init__()
        known, found = dataset.vocabulary.words, []
        for caption in range(len(dataset.tokens)):
            words = [known[i] if i < len(known) else "" for i in dataset.tokens[caption].tolist()]
            whole = len(words) <= max_words
            found.append(movable(words, dataset.mention_words[caption].tolist()) if whole else Movable())
        self.register_buffer("phrases", torch.tensor(found), persistent=False)
        self.register_buffer("offsets", torch.from_numpy(dataset.caption_offsets), persistent=False)

    def forward(self, batch: Batch, chosen: Tensor) -> Batch:
        """The batch with the `chosen` [S] captions' movable phrases, and their regions, put first."""
        image = batch.captions.image
        within = torch.arange(len(image), device=image.device) - torch.searchsorted(image, image)
        start, end, step = (self.phrases[self.offsets[batch.images[image]] + within] * chosen[:, None]).T
        words, plans = batch.captions.words, batch.plans
        return batch._replace(
            captions=batch.captions.reworded(words.gather(1, _to_front(words.shape[1], start, end))),
            plans=plans.reorder(_to_front(plans.regions.shape[1], step, step + 1)),
        )


def _to_front(length: int, start: Tensor, end: Tensor) -> Tensor:
    """[S, length] the order that moves each row's span to its beginning."""
    place, start, end = torch.arange(length, device=start.device), start[:, None], end[:, None]
    later = torch.where(place < end, place - (end - start), place)
    return torch.where(place < end - start, place + start, later)


# Stage 3: the pointer and the captioner together (HS-PLAN Eq 19).


@dataclass(frozen=True)
class JointSettings(StageSettings):
    label_smoothing: float = bounded(0.0, 0, 1)
    plan_weight: float = bounded(0.3, 0, 1)  # lambda
    predicted_plans: float = bounded(0.0, 0, 1)  # the share of captions that get the pointer's plan
    fronted: float = bounded(0.0, 0, 1)  # the share of the others that get a phrase moved to the front
    best_by: str = CIDER  # a metric, or a weighted sum

    def __post_init__(self) -> None:
        spell(self, "joint.best_by")


class JointStage(Stage[JointSettings]):
    """A model with no pointer trains on captions alone here, so every ablation gets the same epochs."""

    Settings = JointSettings
    seed_offset = 2
    skips_weights = False
    trains = ("reconstruction", "pointer", "encoder", "writer")
    model: HSPlan

    def __init__(self, model: HSPlan, settings: JointSettings, task: Task) -> None:
        super().__init__(model, settings, task)
        self.validation = CaptionValidation(task, settings.best_by)
        self.monitor, self.higher_is_better = self.validation.monitor, self.validation.higher_is_better
        self.fronting = Fronting(task.dataset, task.max_words) if settings.fronted else None

    @classmethod
    def scored_by(cls, settings: JointSettings) -> dict[str, str]:
        return {"val": settings.best_by}

    def loss(self, batch: Batch) -> Tensor:
        model, settings, share = self.model, self.settings, batch.share
        semantic = model.reconstruction(batch.regions)
        varied = self._varied(semantic, batch)
        memory = model.encode_semantic(semantic, batch.regions, varied.plans)
        words = caption_loss(model, memory, varied, settings.label_smoothing if self.training else 0.0)
        self.log_mean("caption_loss", words, share.captions)
        if model.pointer is None:
            return words
        plan = share.mean(model.plan_loss(semantic, batch.regions, batch.plans), share.captions)
        self.log_mean("plan_loss", plan, share.captions)
        return settings.plan_weight * plan + (1 - settings.plan_weight) * words

    def _varied(self, semantic: Tensor, batch: Batch) -> Batch:
        """What the captioner learns from. The pointer always learns the references' own order."""
        predicted, image = self.settings.predicted_plans, batch.plans.image
        if self.model.pointer is None or not self.training:
            return batch
        draws = torch.rand(batch.share.captions, generator=self.generator)[batch.share.first_caption :]
        draws = draws[: len(image)].to(self.device, non_blocking=True)
        if self.fronting is not None:
            batch = self.fronting(batch, draws >= 1 - (1 - predicted) * self.settings.fronted)
        if predicted == 0:
            return batch
        own = self.model.plan_semantic(semantic, batch.regions).select(image)
        torch.clear_autocast_cache()  # the pointer's weights were cast without their gradients
        return batch._replace(plans=own.where(draws < predicted, batch.plans))

    def validate(self, batch: Batch) -> None:
        self.loss(batch)
        self.validation.update(self.model, batch)

    def scores(self) -> dict[str, float]:
        return self.validation.finish()
