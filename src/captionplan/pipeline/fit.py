"""Running one stage under Lightning's Trainer."""

import sys
import warnings

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import RichProgressBar
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from captionplan.pipeline.devices import Devices
from captionplan.pipeline.ledger import Ledger
from captionplan.pipeline.loggers import loggers
from captionplan.pipeline.recipe import Recipe


def fit(ledger: Ledger, recipe: Recipe, devices: Devices) -> None:
    """Train from the folder's last saved step, if it has one, to the end."""
    stage, data = ledger.stage.to(ledger.ranks.device), ledger.data
    ledger.restore()
    epochs = stage.settings.epochs - data.position[0]
    callbacks: list[Callback] = [ledger]
    if on_terminal := sys.stderr.isatty():
        callbacks.append(RichProgressBar(console_kwargs={"stderr": True}))

    with loggers(recipe, ledger.folder, ledger.ranks.leads) as logs, warnings.catch_warnings():
        # These advise on Trainer arguments, which a user of the command cannot reach.
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*LeafSpec.*")
        trainer = Trainer(
            **devices.arguments(),
            # A share of a batch may not reach every parameter. Looking for those also stops DDP from
            # regrouping the gradients after its first step, which would change the rounding on resuming.
            strategy=DDPStrategy(find_unused_parameters=True) if devices.count > 1 else "auto",
            use_distributed_sampler=False,
            reload_dataloaders_every_n_epochs=1,  # a resumed epoch is shorter than the next
            max_epochs=epochs,
            gradient_clip_val=stage.settings.clip_norm or None,
            callbacks=callbacks,
            logger=logs,
            default_root_dir=ledger.folder.path,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=on_terminal,
            num_sanity_val_steps=0,
            inference_mode=False,
        )
        # Lightning's SIGTERM handler exits with 0 and, under DDP, broadcasts in the middle of a step.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        if ledger.awaits_validation:
            trainer.validate(stage, datamodule=data, verbose=False)
        if epochs:
            trainer.fit(stage, datamodule=data)
