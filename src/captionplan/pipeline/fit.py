"""Running one stage under Lightning's Trainer."""

import logging
import signal
import sys
import warnings
import zipfile
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import RichProgressBar
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from captionplan.data.datamodule import CaptionDataModule
from captionplan.errors import InputError
from captionplan.pipeline.callbacks import Ledger, SeedEachEpoch
from captionplan.pipeline.loggers import loggers
from captionplan.pipeline.recipe import Recipe
from captionplan.pipeline.run_folder import StageFolder
from captionplan.progress import say
from captionplan.stages.stage import Stage


def fit(stage: Stage[Any], data: CaptionDataModule, recipe: Recipe, folder: StageFolder) -> Ledger:
    """Train from the folder's last whole epoch, if it has one, to the end."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    ledger = Ledger(folder.name, folder.resume)
    callbacks: list[Callback] = [SeedEachEpoch(data.seed), ledger]
    if on_terminal := sys.stderr.isatty():
        callbacks.append(RichProgressBar(console_kwargs={"stderr": True}))
    if resuming := folder.resume.is_file():
        if not zipfile.is_zipfile(folder.resume):
            raise InputError(f"{folder.resume} is damaged. Delete it to start the {folder.name} stage again.")
        say(f"{folder.name}: resuming after its last whole epoch")

    with loggers(recipe, folder) as logs, warnings.catch_warnings():
        # These advise on Trainer arguments, which a user of the command cannot reach.
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*LeafSpec.*")
        trainer = Trainer(
            accelerator="cuda" if torch.cuda.is_available() else "cpu",
            devices=1,
            max_epochs=stage.settings.epochs,
            gradient_clip_val=stage.settings.clip_norm or None,
            callbacks=callbacks,
            logger=logs,
            default_root_dir=folder.path,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=on_terminal,
            num_sanity_val_steps=0,
        )
        try:
            trainer.fit(
                stage, datamodule=data, ckpt_path=folder.resume if resuming else None, weights_only=True
            )
        except SystemExit as stop:
            # On SIGTERM Lightning would exit with 0, and a script would go on as if the stage had finished.
            say(f"{folder.name}: interrupted. The same command resumes after the last whole epoch.")
            cause = signal.SIGTERM if isinstance(stop, SIGTERMException) else signal.SIGINT
            raise SystemExit(128 + cause) from None
    return ledger
