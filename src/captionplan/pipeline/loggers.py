"""Where a stage's metrics go: always a CSV file, and W&B unless it is disabled."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from lightning.pytorch.loggers import CSVLogger, Logger, WandbLogger

from captionplan.errors import InputError
from captionplan.pipeline.recipe import LoggingSettings, Recipe
from captionplan.pipeline.run_folder import StageFolder
from captionplan.progress import say


@contextmanager
def _without_wandb_if_need_be() -> Iterator[None]:
    """W&B works through a process of its own, which a scheduler's SIGTERM ends before it ends ours."""
    try:
        yield
    except Exception as error:
        say(f"W&B has stopped ({type(error).__name__}). The CSV log is whole.")


class _Dispensable(WandbLogger):
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        with _without_wandb_if_need_be():
            super().log_metrics(metrics, step)


def check_login(settings: LoggingSettings) -> None:
    """Fail now, because W&B would wait for ever on a prompt for the key."""
    if settings.wandb == "online":
        _quiet_wandb()
        import wandb

        if not wandb.login(prompt=False, verify=False):
            raise InputError("logging.wandb=online needs a key. Run `wandb login`, or set WANDB_API_KEY.")


@contextmanager
def loggers(recipe: Recipe, folder: StageFolder, writes: bool) -> Iterator[list[Logger]]:
    if not writes:
        yield []
        return
    csv = CSVLogger(folder.path, name="log")
    if recipe.logging.wandb == "disabled":
        yield [csv]
        return
    _quiet_wandb()
    import wandb

    run_name = folder.run.resolve().name
    run = wandb.init(
        project=recipe.logging.project,
        group=run_name,
        job_type=folder.name,
        name=f"{run_name}/{folder.name}",
        config=recipe.plain(),
        dir=folder.path,
        mode=recipe.logging.wandb,
        settings=wandb.Settings(console="off"),
    )
    status = 1
    try:  # as a context manager, the run would print a traceback for a stop or a fault in the input
        yield [csv, _Dispensable(experiment=run, save_dir=folder.path)]
        status = 0
    finally:
        with _without_wandb_if_need_be():
            try:
                run.finish(exit_code=status)
            finally:
                wandb.teardown()  # now, and not at exit, where a failure could not be caught


def _quiet_wandb() -> None:
    """Offline should mean that nothing leaves the machine, and W&B reports errors unless told not to."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
