"""A result record: one model's scores on one split, and all it takes to trace them. See docs/formats.md."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from captionplan.data.storage import Format

FORMAT = Format("record", 1)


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
    search: dict[str, Any]  # the `decoding` and `composer` sections as used, and `best`
    models: list[dict[str, Any]]  # one, or an ensemble's members: stage, id, seed, recipe, parameters, cost
    commit: str | None
    cost: dict[str, Any]  # of the evaluation
    captions: list[dict[str, Any]]  # image_id, caption, and the plan's labels or the phrases and tree
    made_up_split: bool = False  # whether `prepare` drew the split, so that no paper has used it
    unavailable: dict[str, str] = field(default_factory=dict)  # metrics that could not run, with the reason

    def save(self, path: Path) -> None:
        FORMAT.write_json(path, asdict(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**FORMAT.read_json(path))
