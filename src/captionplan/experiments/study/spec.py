"""What a study file may say. See docs/studies.md."""

from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from string import Template
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from captionplan.experiments.record import Quoted
from captionplan.models.request import Request
from captionplan.runtime.errors import InputError
from captionplan.runtime.settings import MOST_CAPTIONS, Fault, suggestion, validated
from captionplan.runtime.storage import slug
from captionplan.training.recipes import locate, read_yaml

SHIPPED = Path(str(resources.files("captionplan.studies")))
MAX_ROWS, MAX_POINTS, MAX_SEEDS = 500, 50, 100


def _listed(value: object) -> object:
    """`seeds: 0`, `seeds: 0, 1` and `--seeds 0,1` are lists too."""
    return str(value).replace(",", " ").split() if isinstance(value, str | int) else value


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, str) else value


Seed = Annotated[int, Field(ge=0, lt=2**32)]
Seeds = Annotated[list[Seed], BeforeValidator(_listed), Field(min_length=1, max_length=MAX_SEEDS)]
_FORMS = {"seeds": "[0, 1, 2]", "points": "[{x: 0.1}, {x: 0.5}]", "set": "{model.width: 256}"}
_FIELDS = ("image_field", "caption_field")
Which = Literal["main", "other"]  # --data or --other-data


class _Section(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, content: Any) -> Any:
        if not isinstance(content, dict):
            raise ValueError("should be `key: value` lines")
        for key in content:
            if key not in cls.model_fields:
                hint = " Recipe keys go under `set`." * ("." in str(key) or key == "overrides")
                raise ValueError(f"there is no key {key}. {suggestion(str(key), cls.model_fields)}{hint}")
        return {key: value for key, value in content.items() if value is not None}


class Evaluation(_Section):
    """`evaluate`'s options."""

    data: Which | None = None  # by default, what the row was trained on
    oracle: str | None = None
    plans: str | None = None
    phrases_from: str | None = None  # a row
    unconstrained: bool = False
    best: int = Field(default=1, ge=1, le=MOST_CAPTIONS)
    set: dict[str, Any] = {}

    @property
    def request(self) -> Request:
        return Request(self.best, self.oracle, plans=self.plans, unconstrained=self.unconstrained)


class Row(_Section):
    name: str = Field(min_length=1, max_length=100)
    table: str = ""
    reference: bool = False
    of: str | None = None  # an earlier row, whose run this one shares
    like: str | None = None  # an earlier row, whose width and epochs of captions it takes
    recipe: str | None = None
    results: str | None = None  # another system's captions, in place of a run
    image_field: str | None = None  # of that file
    caption_field: str | None = None
    set: dict[str, Any] = {}
    data: Which = "main"
    through: str | None = None
    seeds: Seeds | None = None
    ensemble: bool = False
    evaluate: Evaluation = Evaluation()


class Sweep(_Section):
    label: str
    points: list[dict[str, int | float]] = Field(min_length=1, max_length=MAX_POINTS)


class Study(_Section):
    title: str = ""
    about: str = ""
    caveats: Annotated[list[str], BeforeValidator(_one_or_more)] = []
    size: str | None = None  # by default, the one that suits the data
    recipe: str | None = None
    set: dict[str, Any] = {}
    through: str | None = None
    seeds: Seeds = [0]
    evaluate: Evaluation = Evaluation()
    show: Literal["scores", "diversity"] = "scores"
    sweep: Sweep | None = None
    rows: list[Row] = Field(min_length=1, max_length=MAX_ROWS)
    quoted: list[Quoted] = []


def read_study(name: str, **options: object) -> tuple[Path, Study]:
    """`name` is a YAML file, or a study that ships. `options` that are given replace its keys."""
    path = locate("study", name, Path(), SHIPPED)

    def message(fault: Fault) -> str:
        place = " > ".join(str(step + 1) if isinstance(step, int) else step for step in fault.place)
        form = "".join(f". Write it as {form}" for key, form in _FORMS.items() if key in fault.place)
        return f"{path}: {place}{': ' * bool(place)}{fault.reason}{form}"

    given = {key: value for key, value in options.items() if value is not None}
    study: Study = validated(Study, read_yaml(path, "study") | given, message)
    if fault_found := next(_faults(study), None):
        raise InputError(f"{path}: {fault_found}")
    return path, study


def _faults(study: Study) -> Iterator[str]:
    earlier: set[str] = set()
    for row in study.rows:
        seeds = row.seeds or study.seeds
        if slug(row.name) in map(slug, earlier):
            yield f"two rows are named {row.name}, or nearly. Rename one."
        for key, other in (("of", row.of), ("like", row.like)):
            if other is not None and other not in earlier:
                yield f"{row.name} is `{key}` {other}, and no row above it has that name."
        if row.of is not None and (own := row.model_fields_set & {"recipe", "set", "data", "like"}):
            yield f"{row.name} shares the run of {row.of}, so it cannot have its own `{min(own)}`."
        if row.results and (
            own := row.model_fields_set - {"name", "table", "reference", "results", "data", *_FIELDS}
        ):
            yield f"{row.name} is a results file, so it cannot have `{min(own)}`."
        if used := {row.of, row.like, row.evaluate.phrases_from} & {
            own.name for own in study.rows if own.results
        }:
            yield f"{row.name} needs a run, and {used.pop()} is a results file."
        if not row.results and (own := row.model_fields_set.intersection(_FIELDS)):
            yield f"{row.name} has no `results` file, so it cannot have `{min(own)}`."
        if row.of is None and not (row.recipe or study.recipe or row.results):
            yield f"{row.name} has no recipe. Give it one, or give the study one."
        if (
            lender := row.evaluate.phrases_from or study.evaluate.phrases_from
        ) is not None and lender not in earlier:
            yield f"{row.name} takes its phrases from {lender}, and no row above it has that name."
        if len(set(seeds)) < len(seeds):
            yield f"{row.name} has a seed twice."
        if row.reference and sum(other.reference for other in study.rows if other.table == row.table) > 1:
            yield f"{row.name} and another row of its table are both the `reference`. Keep one."
        earlier.add(row.name)
    xs = [point.get("x") for point in study.sweep.points] if study.sweep else []
    if None in xs or len(set(xs)) < len(xs):
        yield "each of the sweep's points needs an `x` of its own."
    said = study.model_dump_json(include={"recipe", "set", "evaluate", "rows"})
    if study.sweep and not set(Template(said).get_identifiers()) & set(study.sweep.points[0]):
        yield "nothing uses the sweep. Write $x where its value goes, as in `set: {captioner.lr: $x}`."
    for table in study.quoted:
        for name, values in table.rows.items():
            if len(values) != len(table.columns):
                yield f"the quoted row {name} has {len(values)} values for {len(table.columns)} columns."
