"""Opening and closing a W&B run, which never prompts and never ends the job."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from captionplan.runtime.errors import InputError
from captionplan.runtime.privacy import without_paths
from captionplan.runtime.progress import say
from captionplan.runtime.settings import bounded

Mode = Literal["offline", "online", "disabled"]
MODES: dict[str, Mode] = {
    "offline": "offline",
    "dryrun": "offline",
    "online": "online",
    "run": "online",
    "shared": "online",
    "disabled": "disabled",
}
# Unasked, W&B notes the host, the user, the command line, the working folder and the repository there.
DISCREET = {
    "console": "off",
    "host": "",
    "disable_git": True,
    "disable_code": True,
    "x_disable_meta": True,
    "x_save_requirements": False,
}


@dataclass(frozen=True)
class LoggingSettings:
    wandb: Mode = "offline"
    project: str = "captionplan"
    study: str = ""  # `captionplan study` fills in these two, which group the runs
    row: str = ""
    every_steps: int = bounded(50, 1)  # between the rows of single steps

    def __post_init__(self) -> None:
        is_reference = "${" in self.project  # in a checkpoint, where it is never used
        if not is_reference and (len(self.project) > 128 or set(self.project) & set("/\\#?%:")):
            raise InputError(
                "A W&B project must be a short name without /\\#?%:. Set a team in WANDB_ENTITY."
            )

    def in_this_environment(self) -> Self:
        """WANDB_MODE decides, unless the recipe turns W&B off."""
        mode = os.environ.get("WANDB_MODE", "").strip().lower()
        if self.wandb == "disabled" or not mode:
            return self
        if mode not in MODES:
            raise InputError(f"WANDB_MODE is {mode!r}. Set it to offline, online or disabled, or unset it.")
        return replace(self, wandb=MODES[mode])


@contextmanager
def without_wandb_if_need_be() -> Iterator[None]:
    """W&B works through a process of its own, which a scheduler's SIGTERM ends before it ends ours."""
    try:
        yield
    except Exception as error:
        say(f"W&B has stopped ({type(error).__name__}). The other files are whole.")


def check_login(settings: LoggingSettings) -> None:
    """Fail now, because W&B would wait for ever on a prompt for the key."""
    if settings.wandb != "online" or _wandb().run is not None:  # beside an open run, login is always False
        return
    if not _wandb().login(prompt=False, verify=False):
        raise InputError("W&B online needs a key. Run `wandb login`, or set WANDB_API_KEY.")


@contextmanager
def wandb_run(settings: LoggingSettings, folder: Path, **details: Any) -> Iterator[Any]:
    """A notebook's own run, if it has one, is left open."""
    wandb = _wandb()
    alone = wandb.run is None
    try:
        run = wandb.init(
            project=settings.project,
            dir=folder,
            mode=settings.wandb,
            reinit="default" if alone else "create_new",
            settings=wandb.Settings(**DISCREET),
            **without_paths(details),
        )
    except Exception:
        if alone:
            wandb.teardown()  # or its process would keep the run's id from another try
        raise
    status = 1
    try:  # as a context manager, the run would print a traceback for a stop or a fault in the input
        yield run
        status = 0
    finally:
        with without_wandb_if_need_be():
            try:
                run.finish(exit_code=status)
            finally:
                if alone:
                    wandb.teardown()  # now, and not at exit, where a failure could not be caught


def _wandb() -> Any:
    """Offline should mean that nothing leaves the machine, and W&B reports errors unless told not to."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    return wandb
