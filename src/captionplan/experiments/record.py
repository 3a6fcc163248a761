"""A result record: what it holds, and finding records under a folder. See docs/formats.md."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from captionplan.runtime.errors import InputError
from captionplan.runtime.privacy import without_paths
from captionplan.runtime.storage import Format, check_shape, write_text
from captionplan.training.run_folder import RECORDS

# A result record: one model's scores on one split, and all it takes to trace them. See docs/formats.md.

FORMAT = Format("record", 2)


class _Cost(TypedDict):
    stage: str
    seconds: float
    device: str


class _Named(TypedDict):
    name: str
    fingerprint: str


class _Model(TypedDict):
    id: str
    stage: str
    seed: int
    parameters: int | None  # None for another system's results file
    dataset: _Named
    recipe: dict[str, Any]
    cost: list[_Cost]


class _Reported(TypedDict):
    """What a report reads from inside a record's plain values."""

    dataset: _Named
    models: Annotated[list[_Model], Field(min_length=1)]


@dataclass(frozen=True)
class Quoted:
    """A table from a paper. Nothing in it was measured here."""

    source: str
    columns: list[str]
    rows: dict[str, list[float | None]]


@dataclass(frozen=True)
class TablePosition:
    """Where a study puts a record in its report."""

    study: str
    title: str
    row: str
    number: int  # the row's, from 1
    rows: int = 0  # in its table, when that is whole
    key: str = ""  # a fingerprint of the training, the data and the evaluation, whatever the seed
    about: str = ""
    table: str = ""  # for a study that has several
    reference: bool = False  # whether its table's other rows are compared with it
    show: Literal["scores", "diversity"] = "scores"
    x: float | None = None  # for a point of a curve
    x_label: str = ""
    quoted: list[Quoted] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # that every rendering of its table has to show


def at_point(row: str, x: float | None) -> str:
    return row if x is None else f"{row} at {x:g}"


@dataclass(frozen=True)
class Record:
    dataset: dict[str, str]  # the name and fingerprint of what was scored
    split: str
    images: int
    oracle: str | None  # what the model was given from the references, if anything
    images_without_oracle: int  # whose references had nothing to give, so that the model chose
    transfer: bool  # whether a model was trained on another dataset
    seen_images: int  # how many of the images a model was trained on
    scores: dict[str, float]  # times 100
    scorer: str
    bad_endings: float | None  # the share of captions that stop on a word such as "a" or "with"
    diversity: dict[str, float] | None
    plan_order: dict[str, float] | None
    search: dict[str, Any]  # the sections that search, such as `decoding`, as used, and `best`
    models: list[dict[str, Any]]  # one, or an ensemble's members: stage, id, seed, recipe, parameters, cost
    commit: str | None
    cost: dict[str, Any]  # of the evaluation
    captions: list[dict[str, Any]]  # image_id, caption, and the plan's labels or the phrases and tree
    made_up_split: bool = False  # whether `prepare` drew the split, so that no paper has used it
    unavailable: dict[str, str] = field(default_factory=dict)  # metrics that could not run, with the reason
    image_scores: dict[str, list[float]] = field(default_factory=dict)  # in the order of the split's images
    phrases_from: dict[str, Any] | None = None  # the model whose classifier CompCap borrowed
    obedience: dict[str, float] | None = None  # to typed plans
    placing: TablePosition | None = None
    measures: dict[str, dict[str, float]] = field(default_factory=dict)  # any others that its method makes
    metrics: list[str] = field(default_factory=list)  # that gave the scores: built-in names, `module:Class`
    lower_is_better: list[str] = field(default_factory=list)  # scores
    image_weights: dict[str, list[float]] = field(default_factory=dict)  # where a score is a weighted mean
    caveats: dict[str, str] = field(default_factory=dict)  # why a score favours this model

    def __post_init__(self) -> None:
        for name in ("dataset", "search", "models", "phrases_from", "unavailable"):  # a record is passed on
            object.__setattr__(self, name, without_paths(getattr(self, name)))
        for name in ("image_scores", "image_weights"):
            if any(len(values) != self.images for values in getattr(self, name).values()):
                raise ValueError(f"{name} has not one value for each image")

    @property
    def is_outside(self) -> bool:
        """Whether it is of a results file, and of no model that was trained here."""
        return self.models[0]["parameters"] is None

    def summary(self) -> dict[str, Any]:
        """Without what it has for each image."""
        per_image = ("captions", "image_scores", "image_weights")
        return {key: value for key, value in vars(self).items() if key not in per_image}

    def save(self, path: Path) -> None:
        """A line for each key, model and caption keeps it small, and a difference readable."""
        line = partial(json.dumps, ensure_ascii=False)
        entries = []
        for key, value in (FORMAT.stamp() | asdict(self)).items():
            listed = value and isinstance(value, list)
            entries.append(
                f'"{key}": ' + ("[\n" + ",\n".join(map(line, value)) + "]" if listed else line(value))
            )
        write_text(path, "{" + ",\n".join(entries) + "}\n")

    @classmethod
    def load(cls, path: Path) -> "Record":
        content = FORMAT.read_json(path)
        check_shape(content, _Reported, path, strict=False)
        return check_shape(content, Record, path, strict=False)


# Finding records under the paths that a user gives.

MAX_BYTES = 500_000_000
STAMP = f'"{FORMAT.stamp()["format"]}"'.encode()


def gather(paths: Sequence[Path]) -> list[Record]:
    """In a folder, files of other kinds are passed over. Records with no scores are left out."""
    records = []
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no record or folder at {path}. `evaluate` and `study` make records.")
        found = [_read(file) for file in (_records_in(path) if path.is_dir() else [path])]
        if not (scored := [record for record in found if record.scores]):
            raise InputError(f"{path} holds no record with scores. `evaluate` and `study` make those.")
        records += scored
    return records


def _read(path: Path) -> Record:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, so it cannot be a record.")
    return Record.load(path)


def _records_in(folder: Path) -> Iterator[Path]:
    """Of a run's or a study's folder, only `records` is read: a study's runs have copies of their own."""
    if (folder / RECORDS).is_dir():
        yield from _records_in(folder / RECORDS)
        return
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.is_symlink() and not path.name.startswith("."):
            yield from _records_in(path)
        elif is_record(path):
            yield path


def is_record(path: Path) -> bool:
    is_json = path.suffix.lower() == ".json" and path.is_file()
    return is_json and path.stat().st_size <= MAX_BYTES and STAMP in path.read_bytes()
