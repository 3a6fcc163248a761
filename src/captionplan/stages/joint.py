"""Stage 3: the pointer and the captioner together (HS-PLAN Eq 19)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from captionplan.data.batch import Batch, Plans
from captionplan.models.hsplan.network import HSPlan
from captionplan.models.hsplan.plans import mix
from captionplan.settings import bounded
from captionplan.stages.captioner import caption_loss
from captionplan.stages.stage import Stage, StageSettings, Task
from captionplan.stages.validation import CaptionValidation


@dataclass(frozen=True)
class JointSettings(StageSettings):
    label_smoothing: float = bounded(0.0, 0, 1)
    plan_weight: float = bounded(0.3, 0, 1)  # lambda
    predicted_plans: float = bounded(0.0, 0, 1)  # the share of captions that get the pointer's plan


class JointStage(Stage[JointSettings]):
    """A model with no pointer trains on captions alone here, so every ablation gets the same epochs."""

    monitor = "val/CIDEr-D"
    trains = ("reconstruction", "pointer", "encoder", "writer")
    model: HSPlan

    def __init__(self, model: HSPlan, settings: JointSettings, task: Task) -> None:
        super().__init__(model, settings, task)
        self.validation = CaptionValidation(task)

    def loss(self, batch: Batch) -> Tensor:
        model, settings, share = self.model, self.settings, batch.share
        semantic = model.reconstruction(batch.regions)
        memory = model.encode_semantic(semantic, batch.regions, self._plans(semantic, batch))
        words = caption_loss(model, memory, batch, settings.label_smoothing if self.training else 0.0)
        self.log_mean("caption_loss", words, share.captions)
        if model.pointer is None:
            return words
        plan = share.mean(model.plan_loss(semantic, batch.regions, batch.plans), share.captions)
        self.log_mean("plan_loss", plan, share.captions)
        return settings.plan_weight * plan + (1 - settings.plan_weight) * words

    def _plans(self, semantic: Tensor, batch: Batch) -> Plans:
        oracle, chance = batch.plans, self.settings.predicted_plans
        if self.model.pointer is None or not self.training or chance == 0:
            return oracle
        predicted = self.model.pointer(semantic, batch.regions.mask).regions[oracle.image]
        torch.clear_autocast_cache()  # the pointer's weights were cast without their gradients
        draws = torch.rand(batch.share.captions, generator=self.generator)[batch.share.first_caption :]
        return mix(oracle, Plans(predicted, oracle.image), draws[: len(predicted)].to(self.device) < chance)

    def validate(self, batch: Batch) -> None:
        self.loss(batch)
        self.validation.update(self.model, batch)

    def scores(self) -> dict[str, float]:
        return self.validation.finish()
