"""Running one stage under Lightning's Trainer."""

import warnings
from collections.abc import Sequence

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from captionplan.progress import bar, say
from captionplan.runtime.devices import Devices
from captionplan.training.ddp import ddp_for
from captionplan.training.recipe_callbacks import CheckMonitors, monitors_of
from captionplan.training.save_progress import SaveProgress
from captionplan.training.seed_each_step import SeedEachStep
from captionplan.training.show_progress import ShowProgress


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
