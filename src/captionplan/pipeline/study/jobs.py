"""From a study's rows, seeds and points to the runs to train and the evaluations to make."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from string import Template
from typing import Any

from captionplan.data.record import Placing
from captionplan.data.storage import slug
from captionplan.errors import InputError
from captionplan.pipeline.networks import Search
from captionplan.pipeline.recipe import SEARCH_SECTIONS, Recipe, load_recipe, stored_recipe
from captionplan.pipeline.split_captions import check_oracle
from captionplan.pipeline.study.spec import Evaluation, Row, Study, Which
from captionplan.settings import flatten

Point = Mapping[str, int | float]


@dataclass(frozen=True)
class Training:
    folder: Path  # inside the study's
    recipe: Recipe
    data: Which
    stages: list[str]

    def seeded(self, seed: int) -> "Training":
        return replace(self, folder=self.folder / f"seed-{seed}", recipe=replace(self.recipe, seed=seed))


@dataclass(frozen=True)
class Job:
    """What leaves one record."""

    placing: Placing
    seeds: str
    models: list[Training]  # several are an ensemble
    lender: Training | None  # of a phrase classifier
    evaluation: Evaluation
    search: list[str]  # the row's own, since a stage that is reused carries another row's

    @property
    def row(self) -> str:
        return _at(self.placing.row, self.placing.x)

    @property
    def data(self) -> Which:
        return self.evaluation.data or self.models[0].data

    @property
    def trainings(self) -> list[Training]:
        return [*self.models, self.lender] if self.lender else self.models

    @property
    def file(self) -> str:
        return f"{slug(self.row)}.{slug(self.seeds)}.json"


def _at(name: str, x: float | None) -> str:
    return name if x is None else f"{name} at {x:g}"


class Expansion:
    """Making it checks every row's recipe, so a fault in the last row is found before the first is run."""

    def __init__(self, path: Path, study: Study, overrides: Sequence[str] = ()) -> None:
        self.path, self.study, self.rows = path, study, {row.name: row for row in study.rows}
        self.name = slug(path.stem)
        self.shared = [*_assignments(study.set), *overrides]
        self._unused = dict.fromkeys(self.shared)
        points: Sequence[Point] = study.sweep.points if study.sweep else [{}]
        self.jobs: list[Job] = []
        for number, (row, point) in enumerate(((row, point) for row in study.rows for point in points), 1):
            try:
                self.jobs += self._jobs(row, point, number)
            except InputError as error:
                raise InputError(f"{path}, row {row.name}: {error}") from error
        if self._unused:  # no row's model has the key, and loading says which is nearest
            self._load(study.rows[0], points[0], list(self._unused))

    def chosen(self, rows: Sequence[str]) -> list[Job]:
        """The jobs of rows that are given by name or by number, or all of them."""
        picked: list[Job] = []
        for wanted in (row.strip().casefold() for row in rows):
            found = [job for job in self.jobs if wanted in (job.row.casefold(), job.placing.row.casefold())]
            if not (found := found or [job for job in self.jobs if wanted == str(job.placing.number)]):
                last = self.jobs[-1].placing.number
                raise InputError(
                    f"{self.path} has no row {wanted}. Give 1 to {last}, or one of: {'; '.join(self.rows)}."
                )
            picked += found
        return [job for job in self.jobs if job in picked or not rows]

    def _jobs(self, row: Row, point: Point, number: int) -> Iterator[Job]:
        study, training = self.study, self._training(row, point)
        own = {key: getattr(row.evaluate, key) for key in row.evaluate.model_fields_set}
        evaluation = study.evaluate.model_copy(update=own)
        lender = self._training(self.rows[name], point) if (name := row.evaluate.phrases_from) else None
        plain = training.recipe.plain()
        search = _assignments({key: plain[key] for key in (*SEARCH_SECTIONS, "precision") if key in plain})
        search += self._filled(_assignments(evaluation.set), point)
        stored_recipe(plain, search)
        Search(plans=evaluation.plans).check(training.recipe, "Its model")
        if evaluation.oracle:
            check_oracle(evaluation.oracle, training.recipe, "Its model")
        placing = Placing(
            study=self.name,
            title=study.title or self.path.stem,
            row=row.name,
            number=number,
            about=study.about,
            table=row.table,
            reference=row.reference,
            show=study.show,
            x=point.get("x"),
            x_label=study.sweep.label if study.sweep else "",
            quoted=study.quoted,
        )
        seeds = row.seeds or study.seeds
        if row.ensemble and len(seeds) == 1:
            raise InputError("An ensemble needs two seeds or more.")
        for group in [seeds] if row.ensemble else [[seed] for seed in seeds]:
            label = "ensemble" if row.ensemble else f"seed {group[0]}"
            models = list(map(training.seeded, group))
            yield Job(placing, label, models, lender and lender.seeded(group[0]), evaluation, search)

    def _training(self, row: Row, point: Point) -> Training:
        if row.of is not None:
            shared = self._training(self.rows[row.of], point)
            return (
                replace(shared, stages=shared.recipe.stages_through(row.through)) if row.through else shared
            )
        own = _assignments(row.set)
        keys = flatten(self._load(row, point, own).plain())
        fitting = [change for change in self.shared if change.partition("=")[0] in keys]
        changes = [*fitting, *own]
        if any(change.startswith("seed=") for change in changes):
            raise InputError("A study sets the seed itself. Use `seeds`, or --seeds.")
        for change in fitting:
            self._unused.pop(change, None)
        recipe = self._load(row, point, changes)
        swept = any(
            set(Template(text).get_identifiers()) & set(point) for text in [row.recipe or "", *changes]
        )
        name = _at(row.name, point["x"] if swept else None)
        recipe = replace(recipe, logging=replace(recipe.logging, study=self.name, row=name))
        return Training(
            Path(slug(name)), recipe, row.data, recipe.stages_through(row.through or self.study.through)
        )

    def _load(self, row: Row, point: Point, changes: list[str]) -> Recipe:
        name, *changes = self._filled([row.recipe or str(self.study.recipe), *changes], point)
        return load_recipe(name, changes, self.path.parent, "its changes")

    def _filled(self, texts: list[str], point: Point) -> list[str]:
        return [Template(text).safe_substitute(point, size=self.study.size) for text in texts]


def _assignments(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key}={'null' if value is None else value}" for key, value in flatten(settings).items()]
