"""Saving enough to resume, and carrying on from it."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from typing import Any, NoReturn, Self

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.trainer.states import TrainerFn
from lightning_utilities import apply_to_collection
from torch import Tensor

from captionplan.data.batch import Batch
from captionplan.models.checkpoint import load_tensors, save_tensors
from captionplan.runtime import hardware
from captionplan.runtime.errors import some
from captionplan.runtime.progress import say
from captionplan.runtime.stopping import StopRequest, stop
from captionplan.runtime.storage import Format
from captionplan.training.callbacks import DivergedError, Fault, FiniteSteps, KeepBest
from captionplan.training.recipe_callbacks import states_of
from captionplan.training.run_folder import StageFolder

# Writing a save while training goes on.


class BackgroundWriter:
    """One write at a time. One that fails raises at the next, or when the block ends."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def start(self, write: Callable[[], None]) -> None:
        self.wait()
        self._writing = self._thread.submit(write)

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        self.wait()


def snapshot(state: dict[str, Any]) -> dict[str, Any]:
    """A copy on the CPU, which the next step cannot change."""
    copies: dict[int, Any] = {}
    apply_to_collection(
        state, Tensor, lambda own: copies.setdefault(id(own), own.detach().to("cpu", copy=True))
    )
    return deepcopy(state, copies)


# Setting a new Trainer's counters to where a stage stopped.
# Lightning does this only from a checkpoint of its own, so this file alone reaches into its loops.


def set_counters(trainer: Trainer, epochs: int, steps: int, steps_an_epoch: int) -> None:
    """`epochs` are wholly done, with their validation. `steps` may reach into the next, or to its end."""
    fit_loop, epoch_loop = trainer.fit_loop, trainer.fit_loop.epoch_loop
    micro_batches = trainer.accumulate_grad_batches
    fit_loop.epoch_progress.increment_by(epochs)
    epoch_loop.automatic_optimization.optim_progress.optimizer.step.increment_by(steps)
    epoch_loop.batch_progress.total.increment_by(steps * micro_batches)
    epoch_loop._batches_that_stepped = steps  # the loggers' step

    steps_into_epoch = steps - epochs * steps_an_epoch
    if steps_into_epoch == 0:
        return
    fit_loop.epoch_progress.increment_ready()
    fit_loop.epoch_progress.increment_started()
    epoch_loop.batch_progress.current.increment_by(steps_into_epoch * micro_batches)
    fit_loop.restarting = True

    if steps_into_epoch == steps_an_epoch:
        # A validation that has begun is what makes Lightning go straight to it, and then end the epoch.
        epoch_loop.batch_progress.is_last_batch = True
        epoch_loop.val_loop.batch_progress.increment_ready()
        epoch_loop.val_loop.batch_progress.increment_started()
        epoch_loop._batches_that_stepped -= 1  # it counts an epoch's last step after validating


# Saving enough to resume: now and then, after each epoch, and when a signal asks the job to stop.
# Lightning's own checkpoints restart the loader and forget the generators. Here the data and every random
# number follow from the count of steps, so that count, the weights, the optimiser and the callbacks' states
# are all there is to save.
# A look at the losses waits for a GPU, and agreeing to save waits for the other ranks. Where there is either,
# both happen about once a second and not at each step.

FORMAT = Format("resume", 1)

SECONDS_A_LOOK, MOST_BATCHES_A_LOOK = 1.0, 50


class SaveProgress(Checkpoint):
    """Lightning calls a `Checkpoint` last, so what is saved includes what the other callbacks decided."""

    def __init__(self, best: KeepBest, folder: StageFolder, request: StopRequest, every: float) -> None:
        self.best, self.folder, self.request, self.every = best, folder, request, every
        self.stage, self.data, self.ranks = best.stage, best.data, best.data.ranks
        self.seconds = 0.0
        self._saved_at = time.monotonic()
        self.writer, self.every_step = BackgroundWriter(), False
        self._steps = FiniteSteps()
        self._look_in, self._looked_at = 1, time.monotonic()  # batches until the ranks next confer
        self._callback_states: dict[str, Any] = {}  # read from the file, and not yet handed over

    def restore(self, trainer: Trainer) -> None:
        """Go back to the folder's last save, if it has one."""
        path, best = self.folder.resume, self.best
        remedy = f"Delete it to start the {self.folder.name} stage again."
        state = self.ranks.from_leader(lambda: load_tensors(path, FORMAT, remedy) if path.is_file() else None)
        if state is None:
            return
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        best.validated, best.validation = state["validated"], state["validation"]
        if self.ranks.leads:
            best.weights = state["best"]
            self.stage.training_totals.sums = state["totals"]
        self.seconds = state["seconds"]
        self._callback_states = state.get("callbacks", {})
        trainer.should_stop = state.get("should_stop", False)
        step, steps_an_epoch = state["step"], self.data.steps_an_epoch
        whole_epochs = min(max(best.validated, 0), step // steps_an_epoch)
        set_counters(trainer, whole_epochs, step, steps_an_epoch)
        say(f"{self.folder.name}: resuming after {self._place(step)}")

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """As in Lightning, a callback gets its state after its own `setup`."""
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if state := self._callback_states.pop(callback.state_key, None):
                callback.load_state_dict(state)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.fit_loop.restarted_mid_epoch:
            pl_module.on_train_epoch_start()  # which Lightning skips, and which turns dropout on or off

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        """A fused optimiser skips its step where `found_inf` is 1, with no wait for the device."""
        optimizer.found_inf = self._steps.note_gradient(pl_module)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        stepped = self.data.ends_a_step(batch_idx)
        self._steps.note_loss(outputs["loss"], batch.images, trainer.global_step + (not stepped))
        self._look_in -= 1
        is_free = self.ranks.count == 1 and not hardware.runs_ahead(self.ranks.device)
        is_last = batch_idx + 1 == trainer.num_training_batches or trainer.should_stop
        if (
            is_free
            or self.every_step
            or self.every < SECONDS_A_LOOK
            or is_last
            or (stepped and self._look_in <= 0)
        ):
            self._look(trainer, stepped)

    def _look(self, trainer: Trainer, stepped: bool) -> None:
        batches, fault = len(self._steps), self._steps.first_fault()
        seconds, self._looked_at = time.monotonic() - self._looked_at, time.monotonic()
        due = self._looked_at - self._saved_at >= self.every
        any_fault, any_due, should_stop, signal, microseconds = self.ranks.greatest(
            fault is not None, due, trainer.should_stop, self.request.signal, int(1e6 * seconds / batches)
        )
        trainer.should_stop = bool(should_stop)
        self._look_in = min(int(1e6 * SECONDS_A_LOOK / max(microseconds, 1)), MOST_BATCHES_A_LOOK)
        if any_fault:
            self._blame([fault for fault in self.ranks.gather(fault) if fault])
        if stepped and (any_due or signal):
            self._save(trainer, signal)

    def _blame(self, faults: list[Fault]) -> NoReturn:
        """Every rank has the same gradient, so a loss that is not finite tells more."""
        first = min(faults)
        rows = [row for fault in faults if fault[:2] == first[:2] for row in fault.images]
        images = some([self.data.dataset.images[row].id for row in rows], 10)
        what, place = "gradient" if first.only_gradient else "loss", self._place(first.step)
        raise DivergedError(self.folder.name, f"{what} is not finite in {place}, on the images {images}")

    def on_validation_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if signal := self.ranks.greatest(self.request.signal)[0]:
            self._save(trainer, signal)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == TrainerFn.VALIDATING:  # on its own, so no epoch is about to end
            self._save(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop = bool(self.ranks.greatest(trainer.should_stop)[0])
        self._save(trainer)

    def _parts(self) -> dict[str, Any]:
        return {
            "weights": self.stage.model,
            "optimizer": self.stage.optimizer,
            "schedule": self.stage.schedule,
        }

    def _save(self, trainer: Trainer, signal: int = 0) -> None:
        name, place = self.folder.name, self._place(trainer.global_step)
        if not torch.stack([weights.isfinite().all() for weights in self.stage.parameters()]).all():
            raise DivergedError(name, f"weights are not finite after {place}")
        totals = self.stage.training_totals.gathered(self.ranks)
        self.seconds += time.monotonic() - self._saved_at
        self._saved_at = time.monotonic()

        def write() -> None:
            state = {key: part.state_dict() for key, part in self._parts().items()}
            state |= {
                "step": trainer.global_step,
                "seconds": self.seconds,
                "totals": totals,
                "validated": self.best.validated,
                "validation": self.best.validation,
                "callbacks": states_of(trainer.callbacks),  # type: ignore[attr-defined]
                "should_stop": bool(trainer.should_stop),
            }
            self.writer.wait()  # before another copy is made
            state = snapshot(state) | {"best": self.best.weights}  # which is replaced, and never changed
            self.writer.start(partial(save_tensors, self.folder.resume, FORMAT, state))
            if signal or self.every < SECONDS_A_LOOK:  # whoever saves that often wants to lose nothing
                self.writer.wait()

        self.ranks.from_leader(write)
        if signal:
            stop(signal, f"and saved {name} after {place}", self.ranks.leads)

    def _place(self, step: int) -> str:
        epoch, batch = divmod(step - 1, self.data.steps_an_epoch)
        return f"epoch {epoch + 1}, batch {batch + 1}" if step else "no batches"
