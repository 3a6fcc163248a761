"""Making the callbacks that a recipe lists, and refusing those that could not work."""

import inspect
import io
import pickle
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, get_type_hints

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch import callbacks as lightnings
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from captionplan.data.datamodule import CaptionDataModule
from captionplan.models.stages.stage import Stage
from captionplan.runtime.errors import InputError
from captionplan.runtime.hardware import SharedError
from captionplan.runtime.plugins import resolve
from captionplan.runtime.settings import Fault, validated
from captionplan.training.chain import BUILT_IN, CallbackSpec
from captionplan.training.run_folder import StageFolder

# Lightning's callbacks that take over a job which is done here, with the reason.
UNUSABLE = {
    "GradientAccumulationScheduler": "a stage's `micro_batches` sets the accumulation",
    "BatchSizeFinder": "a stage's `batch_size` is fixed",
    "LearningRateFinder": "a stage's `lr` is fixed",
    "StochasticWeightAveraging": "a stage keeps the weights of its best epoch",
    "WeightAveraging": "a stage keeps the weights of its best epoch",
    "ProgressBar": "training draws its own bar",
}
LOWER_IS_BETTER = ("loss", "loss_step", "bad_endings")
COUNTERS = ("epoch", "step")  # which ModelCheckpoint can monitor


def make_callbacks(
    specs: Sequence[CallbackSpec], folder: StageFolder, stage: Stage[Any] | None = None
) -> list[Callback]:
    """With no `stage`, they are only good for finding out whether they can be made."""
    made = [_make(spec, folder, stage) for spec in specs]
    keys = [callback.state_key for callback in made if type(callback).state_dict is not Callback.state_dict]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise InputError(f"The {folder.name} stage has the callback {twice[0]} twice. Remove one.")
    states_of(made)
    return made


def states_of(callbacks: Sequence[Callback]) -> dict[str, Any]:
    """By `state_key`. A state that would not open again is refused now, and not on resuming."""
    states = {}
    for callback in callbacks:
        if state := callback.state_dict():
            try:
                torch.save(state, buffer := io.BytesIO())
                buffer.seek(0)
                torch.load(buffer, map_location="cpu", weights_only=True)
            except (pickle.PickleError, TypeError, AttributeError) as error:
                raise InputError(
                    f"{type(callback).__name__}.state_dict() cannot be saved. "
                    "It may hold only tensors, Python's own numbers, strings, lists and dicts."
                ) from error
            states[callback.state_key] = state
    return states


def monitors_of(callbacks: Sequence[Callback]) -> list[str]:
    """The metrics that they cannot do without."""
    watching = [callback for callback in callbacks if isinstance(callback, EarlyStopping | ModelCheckpoint)]
    return [each.monitor for each in watching if each.monitor and getattr(each, "strict", True)]


@torch.no_grad()
def names_logged(stage: Stage[Any], data: CaptionDataModule) -> set[str]:
    """Found by a trial on two images of each split. Give it a stage that is not going to be trained."""
    training, validation = (data.batches[data.dataset.split(split)[:2]] for split in ("train", "val"))
    stage.on_train_epoch_start()
    stage.training_step(training)
    stage.eval().validation_step(validation)
    names = {f"train/{name}" for name in stage.training_totals.sums}
    names |= {f"val/{name}" for name in (*stage.validation_totals.sums, *stage.scores())}
    return names | {"train/loss_step"}


def check_monitors(stage: str, monitors: Sequence[str], logged: Collection[str]) -> None:
    for monitor in monitors:
        if monitor not in logged and monitor not in COUNTERS:
            raise SharedError(
                f"A callback's monitor is {monitor!r}, which the {stage} stage does not log. "
                f"Use one of {', '.join(sorted(logged))}."
            )


class CheckMonitors(Callback):
    """What a user's own callback or stage logs is known only once an epoch has ended."""

    def __init__(self, stage: str, monitors: Sequence[str]) -> None:
        self.stage, self.monitors = stage, monitors

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.should_stop:
            check_monitors(self.stage, self.monitors, trainer.callback_metrics)


def _make(spec: CallbackSpec, folder: StageFolder, stage: Stage[Any] | None) -> Callback:
    kind = resolve(
        f"An entry of {spec.key}", spec.name, {name: getattr(lightnings, name) for name in BUILT_IN}
    )
    where = f"{spec.key}: {spec.name}"
    if not (isinstance(kind, type) and issubclass(kind, Callback)):
        raise InputError(f"{where} is not a subclass of lightning.pytorch.Callback.")
    for name, reason in UNUSABLE.items():
        if issubclass(kind, getattr(lightnings, name, ())):
            raise InputError(f"{where} cannot be used, since {reason}.")
    arguments = spec.arguments
    if spec.name in BUILT_IN:
        arguments = _typed(where, kind, arguments)
        arguments = _defaults(kind, arguments.get("monitor"), folder, stage) | arguments
    try:
        return kind(**arguments)
    except Exception as error:
        raise InputError(
            f"{where} cannot be made with {spec.arguments or 'no arguments'}: {error}"
        ) from error


def _typed(where: str, kind: type[Callback], arguments: dict[str, Any]) -> dict[str, Any]:
    """Lightning checks few types, so `patience: three` would fail only some epochs later."""
    known, hints = inspect.signature(kind).parameters, get_type_hints(kind.__init__)
    typed = {}
    for name, value in arguments.items():
        if name not in known:
            raise InputError(f"{where} has no argument {name!r}. It has {', '.join(known)}.")
        typed[name] = validated(hints.get(name, Any), value, partial(_refusal, f"{where}'s {name}"))
    return typed


def _refusal(argument: str, fault: Fault) -> str:
    return f"{argument} cannot be {fault.value!r}. {fault.reason}."


def _defaults(
    kind: type[Callback], monitor: str | None, folder: StageFolder, stage: Stage[Any] | None
) -> dict[str, Any]:
    """Lightning's own mode is always "min", and its folder for checkpoints would change on resuming."""
    defaults: dict[str, Any] = {}
    if kind is ModelCheckpoint:
        defaults["dirpath"] = folder.path / "checkpoints"
    if kind is EarlyStopping and monitor is None:
        monitor = defaults["monitor"] = stage.monitor if stage else ""
    if stage and monitor == stage.monitor:
        defaults["mode"] = "max" if stage.higher_is_better else "min"
    elif monitor:
        defaults["mode"] = "min" if monitor.endswith(LOWER_IS_BETTER) else "max"
    return defaults
