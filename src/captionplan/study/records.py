"""The records of all the studies in one folder. None is lost, and a report sees only the current ones."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from captionplan.data.record import FOLDER, Record, TablePosition
from captionplan.data.storage import fingerprint
from captionplan.errors import InputError
from captionplan.progress import say
from captionplan.runtime.locks import turn

SUPERSEDED = ".superseded"


class RecordStore:
    def __init__(self, root: Path) -> None:
        self.folder = root / FOLDER
        self.paths: dict[str, tuple[int, Path]] = {}  # the one with the most scores, by key and seeds
        for path in sorted(self.folder.glob("*/*.json")):
            if record := _placed(path):
                self._note(record, path)

    def find(self, key: str, seeds: Sequence[int]) -> Record | None:
        """It may have been made for another study, and then the split is not scored twice."""
        name = _name(key, seeds)
        record = _placed(self.paths[name][1]) if name in self.paths else None
        return record if record and _name_of(record) == name else None

    def put(self, record: Record, path: Path) -> None:
        if (old := _placed(path)) and _name_of(old) != _name_of(record):
            self._supersede(old, path)
        record.save(path)
        self._note(record, path)

    def tidy(self, folder: Path, placing_now: Callable[[Record], TablePosition | None]) -> None:
        """Bring a study's records into line with its file."""
        if not folder.is_dir():
            return
        with turn(folder / ".turn"):
            for path in sorted(folder.glob("*.json")):
                if (record := _placed(path)) is None:
                    continue
                if (placing := placing_now(record)) is None:
                    self._supersede(record, path)
                elif placing != record.placing:
                    replace(record, placing=placing).save(path)

    def _supersede(self, record: Record, path: Path) -> None:
        (aside := self.folder / SUPERSEDED).mkdir(exist_ok=True)
        self._note(record, path.replace(aside / f"{_name_of(record)}.json"))
        say(f"{path.name} is not of the study as it now is, and has moved to {aside}")

    def _note(self, record: Record, path: Path) -> None:
        scores, known = self.paths.get(name := _name_of(record), (0, path))
        if len(record.scores) >= scores or not known.exists():
            self.paths[name] = len(record.scores), path


def _placed(path: Path) -> Record | None:
    with suppress(InputError, FileNotFoundError):
        if (record := Record.load(path)).placing:
            return record
    return None


def _name(key: str, seeds: Sequence[int]) -> str:
    return fingerprint([key, list(seeds)])


def _name_of(record: Record) -> str:
    assert record.placing is not None
    return _name(record.placing.key, [model["seed"] for model in record.models])
