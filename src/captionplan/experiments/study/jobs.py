"""From a study's rows, seeds and points to the runs to train and the evaluations to make."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from string import Template
from typing import Any

from captionplan.data.dataset import Dataset
from captionplan.data.readers.columns import NO_FIELDS, Fields
from captionplan.data.synthetic import KIND
from captionplan.experiments.record import TablePosition, at_point
from captionplan.experiments.study.spec import Evaluation, Row, Study, Which, read_study
from captionplan.models.catalogue import method_of
from captionplan.models.method import Method
from captionplan.models.recipe import Recipe
from captionplan.runtime.errors import InputError
from captionplan.runtime.migrations import without_added_keys
from captionplan.runtime.progress import say
from captionplan.runtime.settings import WEIGHTED_SUMS, flatten
from captionplan.runtime.storage import slug
from captionplan.training.recipes import fitting, load_recipe, size_for, stored_recipe

Point = Mapping[str, int | float]


@dataclass(frozen=True)
class Training:
    row: str  # whose run it is
    recipe_name: str
    recipe: Recipe
    data: Which
    stages: list[str]

    @property
    def method(self) -> Method:
        return method_of(self.recipe)

    @property
    def folder(self) -> Path:
        """Inside the study's."""
        return Path(slug(self.row), f"seed-{self.recipe.seed}")

    def seeded(self, seed: int) -> "Training":
        return replace(self, recipe=replace(self.recipe, seed=seed))


@dataclass(frozen=True)
class Job:
    """What leaves one record."""

    placing: TablePosition
    ensemble: bool
    models: list[Training]
    lender: Training | None  # of a phrase classifier
    evaluation: Evaluation
    search: list[str]  # the row's own, since a stage that is reused carries another row's
    results: Path | None = None  # another system's captions, and then there are no `models`
    fields: Fields = NO_FIELDS  # of that file

    @property
    def row(self) -> str:
        return at_point(self.placing.row, self.placing.x)

    @property
    def label(self) -> str:
        if self.results:
            return "results"
        return "ensemble" if self.ensemble else f"seed {self.models[0].recipe.seed}"

    @property
    def data(self) -> Which:
        return self.evaluation.data or self.models[0].data

    @property
    def trainings(self) -> list[Training]:
        return [*self.models, self.lender] if self.lender else self.models

    @property
    def search_key(self) -> dict[str, str]:
        """The search by key, in a form that lasts as keys are added."""
        counted = flatten(
            without_added_keys(stored_recipe(self.models[0].recipe.whole(), self.search).whole())
        )
        return dict(change.split("=", 1) for change in self.search if _key(change) in counted)

    @property
    def file(self) -> str:
        return f"{slug(self.row)}.{slug(self.label)}.json"


class Expansion:
    """Making it checks every row's recipe, so a fault in the last row is found before the first is run."""

    def __init__(
        self, path: Path, study: Study, overrides: Sequence[str] = (), lenient: bool = False
    ) -> None:
        self.path, self.study, self.rows = path, study, {row.name: row for row in study.rows}
        self.name = slug(path.stem)
        self.shared = [*_assignments(study.set), *overrides]
        self.points: Sequence[Point] = study.sweep.points if study.sweep else [{}]
        self._fitted, self._applied = set[str](), set[str]()  # of the shared changes
        self.jobs: list[Job] = []
        for number, (row, point) in enumerate(product(study.rows, self.points), 1):
            try:
                self.jobs += self._jobs(row, point, number)
            except InputError as error:
                raise InputError(f"{path}, row {row.name}: {error}") from error
        self.unfitted = [change for change in self.shared if change not in self._fitted]
        for change in [] if lenient else self.shared:
            if change not in self._fitted:  # loading it says which key is nearest
                if (trained := next((row for row in study.rows if not row.results), None)) is None:
                    raise InputError(f"{path} trains nothing, so {change} has nothing to change.")
                self._load(trained, self.points[0], [change])
            elif change not in self._applied:
                say(f"{change} changes nothing, since each row sets that key itself.")

    def chosen(self, rows: Sequence[str]) -> list[Job]:
        """The jobs of rows that are given by name or by number, or all of them."""
        picked: list[Job] = []
        for wanted in (row.strip().casefold() for row in rows):
            if wanted.isdecimal():
                found = [job for job in self.jobs if int(wanted) == job.placing.number]
            else:
                found = [
                    job for job in self.jobs if wanted in (job.row.casefold(), job.placing.row.casefold())
                ]
            if not found:
                last = self.jobs[-1].placing.number
                raise InputError(
                    f"{self.path} has no row {wanted}. Give 1 to {last}, or one of: {'; '.join(self.rows)}."
                )
            picked += found
        return [job for job in self.jobs if job in picked or not rows]

    def _jobs(self, row: Row, point: Point, number: int) -> Iterator[Job]:
        placing = self._placing(row, point, number)
        if row.results:
            yield Job(
                placing,
                False,
                [],
                None,
                Evaluation(data=row.data),
                [],
                self._beside(row.results, point),
                Fields(row.image_field, row.caption_field),
            )
            return
        study, training = self.study, self._training(row, point)
        own = {key: getattr(row.evaluate, key) for key in row.evaluate.model_fields_set}
        evaluation = study.evaluate.model_copy(update=own)
        if evaluation.plans and evaluation.request.plans_file:
            evaluation = evaluation.model_copy(update={"plans": str(self._beside(evaluation.plans, point))})
        lender = self._training(self.rows[name], point) if (name := evaluation.phrases_from) else None
        method, whole = training.method, training.recipe.whole()
        search = _assignments({key: whole[key] for key in (*method.search_sections(), "precision")})
        search += self._filled(_assignments(study.evaluate.set) + _assignments(row.evaluate.set), point)
        stored_recipe(whole, search)
        method.check_options(["phrases_from"] if lender else [], "Its model")
        if lender and evaluation.oracle:
            raise InputError("An oracle leaves no place for phrases_from. Give one of them.")
        method.checked(evaluation.request, "Its model", row.ensemble)
        if method.missing(training.stages):
            raise InputError(f"A model cannot write after {training.stages[-1]}. Go `through` a later stage.")
        seeds = self._seeds(row)
        for group in [seeds] if row.ensemble else [[seed] for seed in seeds]:
            models = list(map(training.seeded, group))
            yield Job(placing, row.ensemble, models, lender and lender.seeded(group[0]), evaluation, search)

    def _placing(self, row: Row, point: Point, number: int) -> TablePosition:
        study = self.study
        return TablePosition(
            study=self.name,
            title=study.title or self.path.stem,
            row=row.name,
            number=number,
            rows=sum(other.table == row.table for other in study.rows) * len(self.points),
            about=study.about,
            table=row.table,
            reference=row.reference,
            show=study.show,
            x=point.get("x"),
            x_label=study.sweep.label if study.sweep else "",
            quoted=study.quoted,
            caveats=study.caveats,
        )

    def _beside(self, name: str, point: Point) -> Path:
        """A file that the study names."""
        path = (self.path.parent / Path(self._filled([name], point)[0]).expanduser()).absolute()
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        return path

    def _seeds(self, row: Row) -> list[int]:
        return row.seeds or (self._seeds(self.rows[row.of]) if row.of else self.study.seeds)

    def _training(self, row: Row, point: Point) -> Training:
        if row.of is not None:
            shared = self._training(self.rows[row.of], point)
            return (
                replace(shared, stages=shared.method.stages_through(row.through)) if row.through else shared
            )
        own = _assignments(row.set)
        if row.like:
            model = self._training(self.rows[row.like], point).recipe
            epochs = sum(
                getattr(model, stage).epochs for stage in ("captioner", "joint") if hasattr(model, stage)
            )
            own = [f"model.width={model.model['width']}", f"captioner.epochs={max(epochs, 1)}", *own]
        keys = flatten(self._load(row, point, own).whole())
        common = [change for change in self.shared if _key(change) in keys]
        changes = [*common, *own]
        if "seed" in map(_key, changes):
            raise InputError("A study sets the seed itself. Use `seeds`, or --seeds.")
        self._fitted.update(common)
        self._applied.update(change for change in common if _key(change) not in map(_key, own))
        recipe = self._load(row, point, changes)
        swept = any(
            set(Template(text).get_identifiers()) & set(point) for text in [row.recipe or "", *changes]
        )
        name = at_point(row.name, point["x"] if swept else None)
        recipe = replace(recipe, logging=replace(recipe.logging, study=self.name, row=name))
        (source,) = self._filled([row.recipe or str(self.study.recipe)], point)
        stages = method_of(recipe).stages_through(row.through or self.study.through)
        return Training(name, Path(source).name, recipe, row.data, stages)

    def _load(self, row: Row, point: Point, changes: list[str]) -> Recipe:
        name, *changes = self._filled([row.recipe or str(self.study.recipe), *changes], point)
        return load_recipe(name, changes, self.path.parent, f"{self.path.name} or the command line")

    def _filled(self, texts: list[str], point: Point) -> list[str]:
        return [Template(text).safe_substitute(point, size=self.study.size) for text in texts]


def _key(change: str) -> str:
    return change.partition("=")[0]


def _assignments(settings: Mapping[str, Any]) -> list[str]:
    return [
        f"{key}={'null' if value is None else value}"
        for key, value in flatten(settings, whole=WEIGHTED_SUMS).items()
    ]


# From `study`'s arguments to its jobs.


def load_datasets(data: Path, other: Path | None) -> dict[Which, Dataset]:
    folders: dict[Which, Path | None] = {"main": data, "other": other}
    return {which: Dataset.load(folder) for which, folder in folders.items() if folder}


def load_study(
    name: str,
    dataset: Dataset,
    overrides: Sequence[str] = (),
    size: str | None = None,
    recipe: str | None = None,
    seeds: str | None = None,
    lenient: bool = False,
) -> Expansion:
    """If `lenient`, a change that fits no row is left to the caller."""
    if size is None and dataset.features.kind.source == KIND.source:
        say("The scenes are synthetic, so $size is tiny.")
        size = "tiny"
    if recipe and Path(recipe).is_file():  # a study's own recipes are looked for beside it
        recipe = str(Path(recipe).resolve())
    path, study = read_study(name, size=size, recipe=recipe and fitting(recipe, dataset), seeds=seeds)
    if study.size is None:
        study = study.model_copy(update={"size": size_for(dataset)})
        if "$size" in study.model_dump_json():
            say(f"$size is {study.size}, which suits the data. --size chooses another.")
    if recipe and all(row.recipe or row.of or row.results for row in study.rows):
        raise InputError(f"Each row of {path} names its own recipe. Choose among those with --size.")
    return Expansion(path, study, overrides, lenient)
