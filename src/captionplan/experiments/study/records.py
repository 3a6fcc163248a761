"""The records of all the studies in one folder, and the metrics that they are to have."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from captionplan.data.dataset import Dataset
from captionplan.experiments.record import Record, TablePosition
from captionplan.experiments.study.spec import Which
from captionplan.metrics.catalogue import make_metric
from captionplan.metrics.sources import Sources, images_of, objects_fingerprint
from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say
from captionplan.runtime.storage import fingerprint, turn
from captionplan.training.run_folder import RECORDS

# Which metrics a study's records are to have.


@dataclass(frozen=True)
class Wanted:
    """On one dataset."""

    metrics: list[str]
    left_out: dict[str, str]  # with the reason
    objects: str | None  # their fingerprint, if a metric reads them

    def is_in(self, record: Record) -> bool:
        same_objects = self.objects in (None, record.dataset.get("objects"))
        return same_objects and set(self.metrics) <= set(record.metrics)


def wanted_by_dataset(
    metrics: Sequence[str], datasets: Mapping[Which, Dataset], split: str, sources: Sources
) -> dict[Which, Wanted]:
    """In a study of transfer, a metric may have what it needs for only one of the two datasets."""
    wanted = {which: _wanted(metrics, dataset, split, sources) for which, dataset in datasets.items()}
    for own in wanted.values():
        for name, reason in own.left_out.items():
            if not own.metrics or all(name in other.left_out for other in wanted.values()):
                raise InputError(reason)
    return wanted


def _wanted(metrics: Sequence[str], dataset: Dataset, split: str, sources: Sources) -> Wanted:
    images, left_out = images_of(dataset, dataset.split(split)), {}
    for name in metrics:
        metric = make_metric(name)
        try:
            images = sources.supply([metric], images)
        except InputError as error:
            left_out[name] = str(error)
    return Wanted([name for name in metrics if name not in left_out], left_out, objects_fingerprint(images))


# The records of all the studies in one folder. None is lost, and a report sees only the current ones.

SUPERSEDED = ".superseded"


class RecordStore:
    def __init__(self, root: Path) -> None:
        self.folder = root / RECORDS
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
