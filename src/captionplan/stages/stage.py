"""What the stages share: an optimiser, its schedule, and which parts of the model it moves."""

import math
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from captionplan.data.batch import Batch
from captionplan.data.dataset import Dataset
from captionplan.decoding.beam import BeamSettings
from captionplan.errors import InputError
from captionplan.settings import bounded


@dataclass(frozen=True)
class StageSettings:
    epochs: int = bounded(10, 1)
    batch_size: int = bounded(10, 1)  # images, each with all of its captions
    lr: float = bounded(2e-4, 0)
    warmup_steps: int = bounded(0, 0)
    schedule: Literal["constant", "cosine"] = "constant"
    weight_decay: float = bounded(0.0, 0)
    clip_norm: float = bounded(0.0, 0)  # 0 does not clip
    freeze: list[str] = field(default_factory=list)  # parts of the model that this stage leaves alone


@dataclass(frozen=True)
class Task:
    """What a stage needs to know besides its model and its own settings."""

    dataset: Dataset
    max_words: int
    decoding: BeamSettings


Settings = TypeVar("Settings", bound=StageSettings)


class Stage(LightningModule, Generic[Settings]):
    """A subclass gives `loss` and `validation_step`, and logs `monitor`, which picks the epoch to keep."""

    monitor: str

    def __init__(self, model: nn.Module, settings: Settings, task: Task) -> None:
        super().__init__()
        self.model, self.settings, self.task = model, settings, task
        model.requires_grad_(True)
        self.frozen = parts(model, settings.freeze)
        for part in self.frozen:
            part.requires_grad_(False)

    @property
    def higher_is_better(self) -> bool:
        return not self.monitor.endswith("loss")

    def train_only(self, part: nn.Module) -> None:
        for other in self.model.children():
            if other is not part:
                other.requires_grad_(False)

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def training_step(self, batch: Batch) -> Tensor:
        loss = self.loss(batch)
        self.log_mean("train/loss", loss, len(batch.images))
        return loss

    def log_mean(self, name: str, value: Tensor | float, count: int) -> None:
        """Log the epoch's mean of a value that is a mean over `count` things in this batch."""
        self.log(name, value, on_step=False, on_epoch=True, batch_size=count)

    def log_share(self, name: str, total: Tensor, count: Tensor | int) -> None:
        """The same for a sum over `count` things, of which a batch may have none."""
        if count:
            self.log_mean(name, total / count, int(count))

    def on_train_epoch_start(self) -> None:
        self.model.train()
        for part in self.frozen:
            part.eval()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings = self.settings
        # Asking the Trainer for this would start the loader before a resumed stage knows its epoch.
        steps = settings.epochs * math.ceil(len(self.task.dataset.split("train")) / settings.batch_size)
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        groups = [
            {"params": [p for p in trained if p.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},  # biases and norms
        ]
        optimizer = torch.optim.AdamW(groups, lr=settings.lr, fused=True)

        def rate(step: int) -> float:
            decay = (1 + math.cos(math.pi * step / steps)) / 2 if settings.schedule == "cosine" else 1
            return decay * min(1, (step + 1) / (settings.warmup_steps + 1))

        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def parts(model: nn.Module, names: list[str]) -> list[nn.Module]:
    """The model's attributes of these names. One that is None was switched off, and is skipped."""
    found = [getattr(model, name, name) for name in names]
    for name, part in zip(names, found, strict=True):
        if not isinstance(part, nn.Module | None):
            known = ", ".join(child for child, module in model.named_children() if list(module.parameters()))
            raise InputError(f"A stage's `freeze` names {name!r}, but the model's parts are {known}.")
    return [part for part in found if isinstance(part, nn.Module)]
