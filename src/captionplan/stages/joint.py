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
    model: HSPlan

    def __init__(self, model: HSPlan, settings: JointSettings, task: Task) -> None:
        super().__init__(model, settings, task)
        self.validation = CaptionValidation(task)

    def loss(self, batch: Batch) -> Tensor:
        model, settings = self.model, self.settings
        phase, count = "train" if self.training else "val", len(batch.captions.words)
        semantic = model.reconstruction(batch.regions)
        memory = model.encode_semantic(semantic, batch.regions, self._plans(semantic, batch))
        words = caption_loss(
            model, memory, batch.captions, settings.label_smoothing if self.training else 0.0
        )
        self.log_mean(f"{phase}/caption_loss", words, count)
        if model.pointer is None:
            return words
        plan = model.plan_loss(semantic, batch.regions, batch.plans)
        self.log_mean(f"{phase}/plan_loss", plan, count)
        return settings.plan_weight * plan + (1 - settings.plan_weight) * words

    def _plans(self, semantic: Tensor, batch: Batch) -> Plans:
        oracle, share = batch.plans, self.settings.predicted_plans
        if self.model.pointer is None or not self.training or share == 0:
            return oracle
        predicted = self.model.pointer(semantic, batch.regions.mask).regions[oracle.image]
        return mix(
            oracle, Plans(predicted, oracle.image), torch.rand(len(predicted), device=self.device) < share
        )

    def validation_step(self, batch: Batch) -> None:
        self.loss(batch)
        self.validation.update(self.model, batch)

    def on_validation_epoch_end(self) -> None:
        self.log_dict(self.validation.finish())
