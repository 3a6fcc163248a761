"""Stage 2: cross-entropy on the references, for any captioner (HS-PLAN Eq 18)."""

from dataclasses import dataclass
from typing import Any, Literal, cast

import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.batch import Batch, Captions
from captionplan.data.vocabulary import PAD
from captionplan.models.captioner import Captioner
from captionplan.settings import bounded
from captionplan.stages.stage import Stage, StageSettings, Task
from captionplan.stages.validation import CaptionValidation


@dataclass(frozen=True)
class CaptionerSettings(StageSettings):
    label_smoothing: float = bounded(0.0, 0, 1)
    best_by: Literal["loss", "cider"] = "loss"


def caption_loss(model: Captioner, memory: Any, captions: Captions, label_smoothing: float = 0.0) -> Tensor:
    """Summed over words, then averaged over captions."""
    logits, targets = model.word_logits(memory, captions), captions.words[captions.words != PAD]
    total = F.cross_entropy(logits.float(), targets, reduction="sum", label_smoothing=label_smoothing)
    return total / len(captions.words)


class CaptionerStage(Stage[CaptionerSettings]):
    def __init__(self, model: nn.Module, settings: CaptionerSettings, task: Task) -> None:
        super().__init__(model, settings, task)
        self.monitor = "val/CIDEr-D" if settings.best_by == "cider" else "val/caption_loss"
        self.validation = CaptionValidation(task)

    def loss(self, batch: Batch) -> Tensor:
        model = cast(Captioner, self.model)
        smoothing = self.settings.label_smoothing if self.training else 0.0
        return caption_loss(model, model.encode(batch.regions, batch.plans), batch.captions, smoothing)

    def validation_step(self, batch: Batch) -> None:
        self.log_mean("val/caption_loss", self.loss(batch), len(batch.captions.words))
        self.validation.update(cast(Captioner, self.model), batch)

    def on_validation_epoch_end(self) -> None:
        self.log_dict(self.validation.finish())
