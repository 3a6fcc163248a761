"""The callbacks that every stage has: its best epoch, its seeds, divergence, and what a person sees."""

import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from rich.progress import Progress
from torch import Tensor, nn

from captionplan.data.batch import Batch
from captionplan.data.datamodule import CaptionDataModule
from captionplan.models.stages.stage import Stage
from captionplan.runtime.hardware import SharedError
from captionplan.runtime.progress import say

# Noticing that a stage's numbers are no longer finite, without waiting for a GPU at each step.


class DivergedError(SharedError):
    def __init__(self, stage: str, fault: str) -> None:
        super().__init__(
            f"The {stage} {fault}. Lower {stage}.lr or set {stage}.clip_norm, and add --overwrite."
        )


class Fault(NamedTuple):
    step: int
    only_gradient: bool  # or else the loss too
    images: list[int]


class FiniteSteps:
    """What each batch since the last look came to. It stays on the device until then."""

    def __init__(self) -> None:
        self.batches: list[tuple[int, Tensor, Tensor, Tensor | None]] = []
        self.bad_gradient: Tensor | None = None

    def __len__(self) -> int:
        return len(self.batches)

    def note_gradient(self, model: nn.Module) -> Tensor:
        """1 if it is not finite, and otherwise 0."""
        gradients = [weights.grad for weights in model.parameters() if weights.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients).to(next(model.parameters()).device)
        self.bad_gradient = (~norm.isfinite()).float()
        return self.bad_gradient

    def note_loss(self, loss: Tensor, images: Tensor, step: int) -> None:
        self.batches.append((step, images, loss.detach(), self.bad_gradient))
        self.bad_gradient = None

    def first_fault(self) -> Fault | None:
        """The batches are then forgotten."""
        batches, self.batches = self.batches, []
        for step, images, loss, bad_gradient in batches:
            if not (finite := bool(loss.isfinite())) or bad_gradient:
                return Fault(step, finite, images.tolist())
        return None


# Keeping the weights of the epoch that did best on the stage's monitor.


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


# Random numbers that follow from the seed and the count of steps, so that a resumed stage draws the same.


class SeedEachStep(Callback):
    """The stage's generator draws alike in every share of a batch. Dropout draws differently in each."""

    def __init__(self, data: CaptionDataModule, generator: torch.Generator) -> None:
        self.data, self.generator = data, generator

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int
    ) -> None:
        share = self.data.shares[batch_idx % self.data.micro_batches]
        seeds = np.random.SeedSequence([self.data.seed, trainer.global_step]).generate_state(share + 2)
        self.generator.manual_seed(int(seeds[0]))
        torch.default_generator.manual_seed(int(seeds[-1]))  # `torch.manual_seed` is slow for every step
        if pl_module.device.type == "cuda":
            torch.cuda.manual_seed(int(seeds[-1]))


# What a person sees of a stage: a bar, a line for each epoch, and the rows of its logs.


class ShowProgress(Callback):
    """Its rows count the epochs and steps that are done. Lightning would write each number less one."""

    def __init__(self, name: str, stage: Stage[Any], data: CaptionDataModule, bar: Progress) -> None:
        self.name, self.stage, self.data, self.bar = name, stage, data, bar
        self.task = bar.add_task(name, total=None)
        self._epoch_began = time.monotonic()

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int
    ) -> None:
        if self.bar.disable:
            return
        if batch_idx == 0:
            self.bar.reset(self.task)
        label = f"{self.name} {trainer.current_epoch + 1}/{trainer.max_epochs}"
        done = batch_idx // self.data.micro_batches
        self.bar.update(self.task, description=label, completed=done, total=self.data.steps_an_epoch)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        if self.data.ends_a_step(batch_idx) and self.stage.step_metrics:
            _write_row(trainer, self.stage.step_metrics)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch, metrics = self.data.epochs_begun, self.stage.epoch_metrics
        _write_row(trainer, {"epoch": epoch} | metrics)
        elapsed = time.monotonic() - self._epoch_began
        self._epoch_began = time.monotonic()
        shown = "  ".join(f"{name} {value:.4g}" for name, value in metrics.items())
        shown += "  on a made-up split" if "val" in self.data.dataset.made_up else ""
        say(f"{self.name} {epoch}/{trainer.max_epochs}  {shown}  ({elapsed:.0f} s)")


def _write_row(trainer: Trainer, row: Mapping[str, float]) -> None:
    for logger in trainer.loggers:
        logger.log_metrics(dict(row), trainer.global_step)
        logger.save()
