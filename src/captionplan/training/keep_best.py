"""Keeping the weights of the epoch that did best on the stage's monitor."""

import math
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from captionplan.data.datamodule import CaptionDataModule
from captionplan.stages.stage import Stage
from captionplan.training.divergence import DivergedError


class KeepBest(Callback):
    """Epochs count from 1 here. Epoch 0 is the starting weights. With no val split the last is kept."""

    def __init__(self, name: str, stage: Stage[Any], data: CaptionDataModule) -> None:
        self.name, self.stage, self.data = name, stage, data
        self.validated = -1 if stage.must_beat_its_start else 0  # the last epoch that was
        self.weights: dict[str, torch.Tensor] = {}  # the best epoch's, on the first rank
        self.validation: dict[str, float] = {}

    def start_from(self, validation: dict[str, float]) -> None:
        """Take the starting weights' known scores as epoch 0's, which saves validating them again."""
        self.validated = 0
        self._keep(validation | {"epoch": 0})

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch, monitor = self.data.epochs_begun, self.stage.monitor
        if not all(map(math.isfinite, self.stage.epoch_metrics.values())):
            raise DivergedError(self.name, f"validation is not finite after epoch {epoch}")
        logged = trainer.callback_metrics
        metrics = {name: float(value) for name, value in logged.items() if name.startswith("val/")}
        sign = 1 if self.stage.higher_is_better else -1
        is_chosen = bool(self.validation and self.data.dataset.split("val"))
        if not is_chosen or sign * metrics[monitor] > sign * self.validation[monitor]:
            self._keep({"epoch": epoch} | metrics)
        self.validated = epoch

    def _keep(self, validation: dict[str, float]) -> None:
        self.validation = validation
        if self.data.ranks.leads:
            self.weights = {key: w.to("cpu", copy=True) for key, w in self.stage.model.state_dict().items()}
