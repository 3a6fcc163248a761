"""A run folder: a subfolder for each stage, and the records of its evaluations."""

import shutil
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from captionplan import shipped
from captionplan.models import checkpoint as exported
from captionplan.models.catalogue import STAGES
from captionplan.runtime.errors import InputError
from captionplan.runtime.storage import Format, turn

SETTINGS = Format("stage", 1)
RECORDS, CAPTIONS = "records", "captions"  # folders, in a run's or a study's


@dataclass(frozen=True)
class StageFolder:
    run: Path
    name: str

    @property
    def path(self) -> Path:
        return self.run / self.name

    @property
    def checkpoint(self) -> Path:
        """Written after the last epoch, so it is also the mark of a finished stage."""
        return self.path / "model.ckpt"

    @property
    def resume(self) -> Path:
        """The trainer's state at the latest save, while the stage is unfinished."""
        return self.path / "resume.ckpt"

    @property
    def finished(self) -> bool:
        return self.checkpoint.is_file()

    @property
    def has_work(self) -> bool:
        return self.finished or self.resume.is_file()

    def settings(self) -> dict[str, Any] | None:
        """What the work here was done with: None if there is no work, and empty if the file is lost."""
        if not self.has_work:
            return None
        return self._stored()

    @property
    def is_stage(self) -> bool:
        """A stage of a method from outside is known by its section in the folder's settings."""
        if self.name in STAGES:
            return True
        with suppress(InputError):
            return isinstance(self._stored().get(self.name), dict)
        return False

    @property
    def parent(self) -> str | None:
        """The stage of the same run that this one started from, as far as its settings tell."""
        with suppress(InputError):
            parent = self._stored().get("parent") or {}
            return None if "sha256" in parent else parent.get("stage")
        return None

    def _stored(self) -> dict[str, Any]:
        path = self.path / "settings.json"
        return SETTINGS.read_json(path) if path.is_file() else {}

    def begin(self, settings: dict[str, Any]) -> None:
        SETTINGS.write_json(self.path / "settings.json", settings)

    def tidy(self) -> None:
        """Remove what a killed job left."""
        for temporary in self.path.glob(".*.tmp"):
            temporary.unlink()
        if self.finished:
            self.resume.unlink(missing_ok=True)

    def discard(self) -> None:
        for folder in (RECORDS, CAPTIONS):
            for result in (self.run / folder).glob(f"{self.name}-*.json"):
                result.unlink()
        self.resume.unlink(missing_ok=True)
        self.checkpoint.unlink(missing_ok=True)  # so that a stage half removed is not taken as finished
        shutil.rmtree(self.path)


def lock(run: Path) -> AbstractContextManager[None]:
    return turn(run / ".lock", f"Another job is training in {run}. Wait for it, or use another --run.")


def stage_folders(run: Path) -> list[StageFolder]:
    """Those that the run has, each after its parent."""
    others = sorted(path.name for path in run.glob("*/") if path.name not in STAGES)
    folders = [StageFolder(run, name) for name in (*STAGES, *others)]
    waiting = {folder.name: folder for folder in folders if folder.path.is_dir() and folder.is_stage}
    ordered = []

    def place(name: str | None) -> None:
        if name in waiting:
            folder = waiting.pop(name)
            place(folder.parent)
            ordered.append(folder)

    for name in list(waiting):
        place(name)
    return ordered


def find_checkpoint(run: Path, stage: str | None = None) -> Path:
    """`run` is a checkpoint, an export, a stage's folder, or a run, which means its last finished stage.

    Where there is nothing of that name, it may be a model that ships.
    """
    if not run.exists():
        if model := shipped.find(run):
            return model
        raise InputError(
            f"There is no run folder or checkpoint at {run}. `captionplan train` makes one, and "
            f"{', '.join(shipped.names())} are the names of those that ship."
        )
    for direct in (run, StageFolder(run.parent, run.name).checkpoint, run / exported.WEIGHTS):
        if direct.is_file():
            return direct
    finished = {folder.name: folder.checkpoint for folder in stage_folders(run) if folder.finished}
    if not finished:
        raise InputError(f"{run} has no finished stage. Run `captionplan train` on it.")
    if stage is not None and stage not in finished:
        raise InputError(f"{run} has no finished stage {stage!r}. It has {', '.join(finished)}.")
    return finished[stage or list(finished)[-1]]


def records_folder(checkpoint: Path) -> Path:
    """In the checkpoint's run folder or, for one that was copied out of its run, beside it.

    The package's folder and Hugging Face's cache are not ours to write in, so theirs go in the current one.
    """
    is_cached = any(folder.name.startswith("models--") for folder in checkpoint.parent.resolve().parents)
    if checkpoint.parent == shipped.FOLDER or is_cached:
        return Path(RECORDS)
    return (run_of(checkpoint) or checkpoint.parent.resolve()) / RECORDS


def run_of(checkpoint: Path) -> Path | None:
    """The run folder that a checkpoint is in, if any."""
    stage = checkpoint.resolve().parent
    return stage.parent if StageFolder(stage.parent, stage.name).is_stage else None
