"""Stage 2: cross-entropy on the references, for any captioner (HS-PLAN Eq 18)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from captionplan.data.batch import Batch, Captions
from captionplan.models.captioner import Captioner
from captionplan.settings import bounded
from captionplan.stages.likelihood import log_likelihood
from captionplan.stages.scheduled_sampling import with_own_words
from captionplan.stages.scored_by import spell
from captionplan.stages.stage import Stage, StageSettings, Task
from captionplan.stages.validation import CaptionValidation


@dataclass(frozen=True)
class CaptionerSettings(StageSettings):
    label_smoothing: float = bounded(0.0, 0, 1)
    best_by: str = "loss"  # or a metric, or a weighted sum
    scheduled_sampling: float = bounded(0.0, 0, 1)  # the share of inputs that are its own, in the last epoch

    def __post_init__(self) -> None:
        spell(self, "captioner.best_by", "loss")


def caption_loss(
    model: Captioner, memory: Any, batch: Batch, label_smoothing: float = 0.0, inputs: Captions | None = None
) -> Tensor:
    """Summed over words, then averaged over captions. The model reads `inputs` in place of the references."""
    inputs = inputs or batch.captions
    if hasattr(model, "penalised_logits"):
        logits, penalty = model.penalised_logits(memory, inputs)
    else:
        logits, penalty = model.word_logits(memory, inputs), 0
    total = penalty - log_likelihood(logits, batch.captions.targets(), label_smoothing).sum()
    return batch.share.mean(total, batch.share.captions)


class CaptionerStage(Stage[CaptionerSettings]):
    model: Captioner
    Settings = CaptionerSettings
    seed_offset = 1
    skips_weights = False

    def __init__(self, model: nn.Module, settings: CaptionerSettings, task: Task) -> None:
        super().__init__(model, settings, task)
        if settings.best_by == "loss":
            self.validation = CaptionValidation(task)
            self.monitor = "val/caption_loss"
        else:
            self.validation = CaptionValidation(task, settings.best_by)
            self.monitor, self.higher_is_better = self.validation.monitor, self.validation.higher_is_better

    @classmethod
    def searches(cls, settings: CaptionerSettings) -> bool:
        return settings.best_by != "loss"

    @classmethod
    def scored_by(cls, settings: CaptionerSettings) -> dict[str, str]:
        return {} if settings.best_by == "loss" else {"val": settings.best_by}

    def loss(self, batch: Batch) -> Tensor:
        model = self.model
        smoothing = self.settings.label_smoothing if self.training else 0.0
        memory = model.encode(batch.regions, batch.plans)
        return caption_loss(model, memory, batch, smoothing, self._inputs(memory, batch))

    def _inputs(self, memory: Any, batch: Batch) -> Captions:
        """The share of its own words rises evenly, from none in the first epoch."""
        rate = self.settings.scheduled_sampling * self.current_epoch / max(self.settings.epochs - 1, 1)
        if not (rate and self.training):
            return batch.captions
        # Drawn for the whole batch, so that a caption gets the same words on whichever rank it is.
        share, words = batch.share, batch.captions.words
        draws = torch.rand(share.captions, self.task.max_words, 2, generator=self.generator)
        draws = draws[share.first_caption :][: len(words)].to(self.device, non_blocking=True)
        stepper = self.model.stepper(memory, words.shape[1])
        inputs = with_own_words(stepper, batch.captions, draws[..., 0] < rate, draws[..., 1])
        torch.clear_autocast_cache()  # the decoder's weights were cast without their gradients
        return inputs

    def validate(self, batch: Batch) -> None:
        self.log_mean("caption_loss", self.loss(batch), batch.share.captions)
        self.validation.update(self.model, batch)

    def scores(self) -> dict[str, float]:
        return self.validation.finish()
