"""Running one stage under Lightning's Trainer, on one rank or several."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import move_data_to_device
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from captionplan.data.batching import Deal
from captionplan.data.datamodule import CaptionDataModule
from captionplan.models.stages.stage import Stage, Totals
from captionplan.runtime.devices import Devices
from captionplan.runtime.hardware import Ranks
from captionplan.runtime.progress import bar, say
from captionplan.training.callbacks import SeedEachStep, ShowProgress
from captionplan.training.recipe_callbacks import CheckMonitors, monitors_of
from captionplan.training.resuming import SaveProgress

# Setting DDP up for a stage.

SMALL_SHARE = {"cpu": 4, "cuda": 16}  # images a rank, under which exchanging gradients outweighs the step


def ddp_for(stage: Stage[Any], data: CaptionDataModule) -> DDPStrategy:
    """Looking for unused weights costs a walk of the graph and a wait at each step, so it is the exception.

    On three CPU ranks or more it stays on. It stops DDP from regrouping the gradients after its first
    step, which would change their rounding on resuming.
    """
    ranks = data.ranks
    is_ours = all(type(part).__module__.startswith(("captionplan.", "torch")) for part in stage.modules())
    looks = stage.skips_weights or not is_ours or (ranks.device.type == "cpu" and ranks.count > 2)
    return DDPStrategy(
        find_unused_parameters=looks or bool(ranks.greatest(not reaches_every_weight(stage, data))[0]),
        broadcast_buffers=not is_ours,  # none of ours changes in training
    )


def reaches_every_weight(stage: Stage[Any], data: CaptionDataModule) -> bool:
    """By a trial on one example, which leaves the stage as it was."""
    batch = (data.examples or data.batches)[Deal([data.training[0]])]
    totals = stage.training_totals, stage.step_totals
    stage.training_totals, stage.step_totals = Totals(), Totals()
    stage.on_train_epoch_start()
    loss = stage.training_step(move_data_to_device(batch, stage.device))
    stage.training_totals, stage.step_totals = totals
    weights = [weights for weights in stage.parameters() if weights.requires_grad]
    return all(gradient is not None for gradient in torch.autograd.grad(loss, weights, allow_unused=True))


def warn_of_small_shares(stage: str, batch_size: int, ranks: Ranks) -> None:
    enough = SMALL_SHARE[ranks.device.type]
    if ranks.count > 1 and (share := batch_size // ranks.count) < enough:
        say(
            f"Warning: a batch of {batch_size} leaves some of the {ranks.count} ranks only {share} images, "
            f"so they gain little over one. Set {stage}.batch_size to {enough * ranks.count} or more, "
            "or use a `-coco-large` recipe."
        )


# Running one stage under Lightning's Trainer.


def fit(
    progress: SaveProgress,
    callbacks: Sequence[Callback],
    logs: list[Logger],
    log_every: int,
    devices: Devices,
) -> None:
    """Train from the folder's last saved step, if it has one, until the last epoch or a callback's stop."""
    best, data, name = progress.best, progress.data, progress.folder.name
    stage = progress.stage.to(data.ranks.device)
    epochs, stage.watched = stage.settings.epochs, bool(callbacks)
    # A user's own callback may ask one rank to stop at any step, and all have to stop at that one.
    progress.every_step = any(not type(own).__module__.startswith("lightning.") for own in callbacks)

    with progress.writer, bar() as shown, warnings.catch_warnings():
        # These advise on Trainer arguments, which a user of the command cannot reach.
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*LeafSpec.*")
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")  # torch 2.11 has nothing else
        warnings.filterwarnings("ignore", "Checkpoint directory .* is not empty")  # after any resume
        trainer = Trainer(
            **devices.arguments(),
            strategy=ddp_for(stage, data) if devices.count > 1 else "auto",
            use_distributed_sampler=False,
            reload_dataloaders_every_n_epochs=1,  # each epoch has its own order
            max_epochs=epochs,
            accumulate_grad_batches=data.micro_batches,
            gradient_clip_val=stage.settings.clip_norm or None,
            callbacks=[
                SeedEachStep(data, stage.generator),
                best,
                ShowProgress(name, stage, data, shown),
                *callbacks,
                CheckMonitors(name, monitors_of(callbacks)),
                progress,
            ],
            logger=logs,
            log_every_n_steps=log_every,
            default_root_dir=progress.folder.path,
            enable_model_summary=False,
            enable_progress_bar=False,
            num_sanity_val_steps=0,
            inference_mode=False,
        )
        # Lightning's SIGTERM handler exits with 0 and, under DDP, broadcasts in the middle of a step.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        data.trainer = trainer
        progress.restore(trainer)

        if best.validated < 0:  # the starting weights, which the stage has to beat
            trainer.validate(stage, datamodule=data, verbose=False)
        if trainer.current_epoch < epochs and not trainer.should_stop:
            trainer.fit(stage, datamodule=data)
        if best.validated < data.epochs_begun or not best.validation:  # a callback stopped it before that
            trainer.validate(stage, datamodule=data, verbose=False)
        if trainer.global_step < epochs * data.steps_an_epoch:
            say(f"{name}: a callback stopped it early, in epoch {best.validated} of {epochs}")
        if trainer.global_step <= (warmup := stage.settings.warmup_steps):
            say(
                f"Warning: {name} ended after {trainer.global_step} steps, inside its warm-up of {warmup}, "
                f"so it has learnt little. Raise {name}.passes, or lower {name}.warmup_steps. "
                "With few photos, try `captionplan finetune`."
            )
