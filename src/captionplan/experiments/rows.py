"""From the records of one table to its rows: records that differ only in their seed are one row."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev
from typing import Any

import numpy as np

from captionplan.experiments.record import Record
from captionplan.metrics.bootstrap import Difference, difference
from captionplan.runtime.settings import flatten
from captionplan.runtime.storage import fingerprint

COMPARED = "CIDEr-D"  # the score of a table's plain `difference`


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None = None  # the sample's, given two seeds or more


@dataclass(frozen=True)
class Row:
    name: str
    records: list[Record]  # one a seed
    reference: bool = False
    differences: dict[str, Difference] = field(default_factory=dict)  # from the reference, by score

    @property
    def difference(self) -> Difference | None:
        return self.differences.get(COMPARED)

    def caveat(self, score: str) -> str | None:
        """Why the score favours this row, if it does."""
        return next((record.caveats[score] for record in self.records if score in record.caveats), None)

    @property
    def competes(self) -> bool:
        """Whether its scores owe nothing to the scored images' references."""
        return not any(record.oracle or record.seen_images for record in self.records)

    @property
    def x(self) -> float | None:
        return placing.x if (placing := self.records[0].placing) else None

    @property
    def label(self) -> str:
        """The name, with whatever makes its scores unlike the others'."""
        first, seen = self.records[0], max(record.seen_images for record in self.records)
        marks = {
            "oracle": first.oracle and "oracle" not in self.name.lower(),
            "transfer": first.transfer,
            f"trained on {seen} of these images": seen,
        }
        return " ".join([self.name, *(f"({mark})" for mark, applies in marks.items() if applies)])

    def spread(self, values: Sequence[float | None]) -> Spread | None:
        known = [value for value in values if value is not None]
        if len(known) < len(self.records):
            return None
        return Spread(fmean(known), stdev(known) if len(known) > 1 else None)

    @property
    def millions_of_parameters(self) -> float | None:
        return (
            None if self.records[0].is_outside else sum(m["parameters"] for m in self.records[0].models) / 1e6
        )

    @property
    def costs(self) -> list[dict[str, Any]]:
        return [cost for record in self.records for model in record.models for cost in model["cost"]]

    @property
    def device_minutes(self) -> float | None:
        """Of training, for one seed."""
        if self.records[0].is_outside:
            return None
        return sum(cost["seconds"] * cost.get("ranks", 1) for cost in self.costs) / 60 / len(self.records)


def rows_of(records: Sequence[Record], reference: str | None = None) -> list[Row]:
    groups: dict[str, dict[str, Record]] = defaultdict(dict)
    for record in sorted(records, key=_order):
        place = record.placing and (record.placing.row, record.placing.x)
        seeds, models = groups[fingerprint([place, _settings(record)])], fingerprint(_models(record))
        seeds[models] = _with_scores_of(seeds[models], record) if models in seeds else record
    rows = _told_apart([Row(_name(next(iter(own.values()))), list(own.values())) for own in groups.values()])
    named = [row for row in rows if reference and row.name.casefold() == reference.casefold()]
    marked = [row for row in rows if row.records[0].placing and row.records[0].placing.reference]
    name = (named or marked or [row for row in rows if not row.records[0].oracle] or rows)[0].name
    anchors = {row.x: row for row in rows if row.name == name}
    if len(anchors) == len(rows):  # one curve, whose points are compared with its first
        anchors = dict.fromkeys(anchors, rows[0])
    return [_compared(row, anchors.get(row.x)) for row in rows]


def _order(record: Record) -> tuple[int, int, int]:
    """Of two evaluations of one model, the one with more metrics comes first and is kept."""
    return record.placing.number if record.placing else 0, record.models[0]["seed"], -len(record.scores)


def _with_scores_of(kept: Record, other: Record) -> Record:
    """Two evaluations may have scored the same captions by different metrics."""
    if other.captions != kept.captions:
        return kept
    return replace(
        kept,
        scores=other.scores | kept.scores,
        image_scores=other.image_scores | kept.image_scores,
        image_weights=other.image_weights | kept.image_weights,
        caveats=other.caveats | kept.caveats,
        lower_is_better=kept.lower_is_better + other.lower_is_better,
        dataset=other.dataset | kept.dataset,
    )


def _models(record: Record) -> list[str]:
    return [model["id"] for model in record.models]


def _settings(record: Record) -> dict[str, Any]:
    """All that shaped a record's captions, but the seed."""
    settings = {"oracle": record.oracle, **record.search}
    settings["phrases from"] = record.phrases_from and record.phrases_from["dataset"]["fingerprint"]
    for number, model in enumerate(record.models, 1):
        sections = ["model", "data", *(cost["stage"] for cost in model["cost"])]
        own = {key: model["recipe"].get(key) for key in sections} | {
            "trained on": model["dataset"]["fingerprint"]
        }
        own |= {f"{cost['stage']}.objects": cost.get("objects") for cost in model["cost"]}
        settings |= own if number == 1 else {f"member {number}": own}
    harmless = ("data.workers", ".micro_batches")
    return {k: v for k, v in flatten(settings).items() if v not in (None, []) and not k.endswith(harmless)}


def _name(record: Record) -> str:
    if record.placing:
        return record.placing.row
    if record.is_outside:
        return record.models[0]["recipe"]["model"]["name"]
    names = [f"{model['recipe']['model']['name']} after {model['stage']}" for model in record.models]
    given = f" with oracle {record.oracle}" if record.oracle else ""
    if "." in (plans := record.search.get("plans") or ""):
        given = f" with the plans of {plans.rpartition(' ')[0]}"
    return " + ".join(names) + given


def _told_apart(rows: list[Row]) -> list[Row]:
    """Rows of one name get the fewest settings that tell them apart."""
    namesakes: dict[tuple[str, float | None], list[int]] = defaultdict(list)
    for i, row in enumerate(rows):
        namesakes[row.name, row.x].append(i)
    named = rows.copy()
    for group in (group for group in namesakes.values() if len(group) > 1):
        settings = [_settings(rows[i].records[0]) for i in group]
        keys: list[str] = []
        while _kinds(settings, keys) < _kinds(settings, every := sorted(set().union(*settings))):
            keys.append(max(every, key=lambda key: _kinds(settings, [*keys, key])))
        for i, own in zip(group, settings, strict=True):
            words = [f"{key}={own[key]}" for key in keys if key in own]
            named[i] = replace(rows[i], name=", ".join([rows[i].name, *words]))
    return named


def _kinds(settings: list[dict[str, Any]], keys: list[str]) -> int:
    return len({tuple(str(own.get(key)) for key in keys) for own in settings})


def _compared(row: Row, anchor: Row | None) -> Row:
    if row is anchor:
        return replace(row, reference=True)
    if anchor is None:
        return row
    sides, records = (row.records, anchor.records), row.records + anchor.records
    same = list(map(_models, row.records)) == list(map(_models, anchor.records))
    differences = {}
    for name in records[0].image_scores:
        if all(name in record.image_scores for record in records):
            ours, theirs = (np.array([record.image_scores[name] for record in side]) for side in sides)
            weights = []
            if all(name in record.image_weights for record in records):
                weights = [np.array([record.image_weights[name] for record in side]) for side in sides]
            differences[name] = difference(ours, theirs, same, weights)
    return replace(row, differences=differences)
