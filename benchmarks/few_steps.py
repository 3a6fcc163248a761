"""The callback with which scale.py ends each stage early."""

from typing import Any

from lightning.pytorch import Callback, Trainer

STEPS = 300


class FewSteps(Callback):
    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        trainer.should_stop |= trainer.global_step >= STEPS
