"""What happens around each epoch: seeding, keeping the best weights, and saving enough to resume."""

import math
import time
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from captionplan.data.storage import written_whole
from captionplan.errors import InputError
from captionplan.progress import say
from captionplan.stages.stage import Stage


class SeedEachEpoch(Callback):
    """Lightning does not restore the generator, so each epoch sets it, and a resumed stage draws the same."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.manual_seed(
            int(np.random.SeedSequence([self.seed, trainer.current_epoch]).generate_state(1)[0])
        )


class Ledger(Callback):
    """Keeps the best epoch and the time spent. Both are saved in the resume file."""

    def __init__(self, name: str, resume: Path) -> None:
        self.name, self.resume = name, resume
        self.weights: dict[str, torch.Tensor] = {}
        self.validation: dict[str, float] = {}
        self.seconds = 0.0
        self._since = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        stage = cast(Stage[Any], pl_module)
        metrics = {name: value.item() for name, value in sorted(trainer.callback_metrics.items())}
        epoch, now = trainer.current_epoch + 1, time.monotonic()
        if not all(map(math.isfinite, metrics.values())):
            raise InputError(
                f"The {self.name} loss stopped being finite in epoch {epoch}. Lower {self.name}.lr."
            )
        sign = 1 if stage.higher_is_better else -1
        if not self.validation or sign * metrics[stage.monitor] > sign * self.validation[stage.monitor]:
            self.weights = {
                key: value.to("cpu", copy=True) for key, value in stage.model.state_dict().items()
            }
            self.validation = {"epoch": epoch} | {k: v for k, v in metrics.items() if k.startswith("val/")}
        elapsed, self._since = now - self._since, now
        self.seconds += elapsed
        with written_whole(self.resume) as temporary:
            trainer.save_checkpoint(temporary, weights_only=False)
        shown = "  ".join(f"{name} {value:.4g}" for name, value in metrics.items())
        say(f"{self.name} {epoch}/{trainer.max_epochs}  {shown}  ({elapsed:.0f} s)")

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.weights, "validation": self.validation, "seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)
