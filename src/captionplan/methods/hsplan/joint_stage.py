"""Stage 3: the pointer and the captioner together (HS-PLAN Eq 19)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from captionplan.data.batch import Batch
from captionplan.methods.hsplan.fronting import Fronting
from captionplan.methods.hsplan.network import HSPlan
from captionplan.settings import bounded
from captionplan.stages.captioner import caption_loss
from captionplan.stages.scored_by import CIDER, spell
from captionplan.stages.stage import Stage, StageSettings, Task
from captionplan.stages.validation import CaptionValidation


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
