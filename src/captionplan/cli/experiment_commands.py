"""The commands that score captions, run experiments and report them."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from captionplan.cli import show
from captionplan.cli.options import (
    AsJson,
    Boxes,
    CaptionField,
    Cpus,
    Data,
    Discard,
    DryRun,
    Gpus,
    ImageField,
    Metrics,
    Objects,
    OutFolder,
    Overrides,
    ReferenceField,
    ScoredPhotos,
    Split,
)
from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say

if TYPE_CHECKING:
    from captionplan.experiments.study.jobs import Job
    from captionplan.experiments.study.running import Runner

# The commands that score any system's captions.

References = Annotated[
    list[Path] | None, Option(metavar="FILE", help="Any caption file, or a dataset folder. Match needs none.")
]
SplitCharacters = Annotated[
    bool, Option("--split-characters", help="Score Chinese, Japanese, Thai and the like by character.")
]


def score(
    results: Annotated[list[Path], Option(metavar="FILE", help="One caption an image, as in COCO's format.")],
    references: References = None,
    metrics: Metrics = None,
    objects: Objects = None,
    photos: ScoredPhotos = None,
    boxes: Boxes = None,
    image_field: ImageField = None,
    caption_field: CaptionField = None,
    reference_field: ReferenceField = None,
    split_characters: SplitCharacters = False,
    per_image: Annotated[
        Path | None, Option(metavar="FILE", help="Also write each image's scores, to .csv or .json.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score any system's captions."""
    from captionplan.data.readers.columns import Fields
    from captionplan.experiments.score import score_files
    from captionplan.metrics.sources import Sources

    if len(results) > 1:
        raise InputError("`score` takes --results once. For several systems, use `captionplan compare`.")
    sources, fields = Sources(objects, photos, boxes), Fields(image_field, caption_field, reference_field)
    scored = score_files(_one(references), results[0], metrics, sources, fields, split_characters, per_image)
    (show.as_json if as_json else show.scored)(scored)
    if scored.unavailable:
        raise Exit(1)


def compare(
    results: Annotated[list[Path], Argument(metavar="RESULTS...", help="The first is the baseline.")],
    references: References = None,
    metrics: Metrics = None,
    objects: Objects = None,
    photos: ScoredPhotos = None,
    boxes: Boxes = None,
    image_field: ImageField = None,
    caption_field: CaptionField = None,
    reference_field: ReferenceField = None,
    split_characters: SplitCharacters = False,
    as_json: AsJson = False,
) -> None:
    """Score several systems' captions, and test each one's difference from the first."""
    from captionplan.data.readers.columns import Fields
    from captionplan.experiments.compare import compare
    from captionplan.metrics.sources import Sources

    sources, fields = Sources(objects, photos, boxes), Fields(image_field, caption_field, reference_field)
    compared = compare(_one(references), results, metrics, sources, fields, split_characters)
    (show.as_json if as_json else show.compared)(compared)
    if compared.unavailable:
        raise Exit(1)


def _one(references: list[Path] | None) -> Path | None:
    if not references:
        return None
    if len(references) > 1:
        raise InputError("Give --references once. Put all the references in one file.")
    return references[0]


# The commands that run experiments and report them.

AtOnce = Annotated[
    int | None, Option(min=1, max=256, metavar="N", help="Rows that run at a time. By default, one a device.")
]


def study(
    study: Annotated[str, Argument(metavar="STUDY", help="A YAML file, or a shipped name like ablation.")],
    data: Data,
    run: Annotated[
        Path, Option(metavar="DIR", help="The folder for runs and records. Studies may share it.")
    ],
    overrides: Overrides = None,
    row: Annotated[
        list[str] | None, Option("--row", metavar="ROW", help="Only this name or number. May be repeated.")
    ] = None,
    dry_run: DryRun = False,
    size: Annotated[
        str | None,
        Option(metavar="NAME", help="$size in recipe names, such as coco. By default it suits the data."),
    ] = None,
    recipe: Annotated[
        str | None, Option("--recipe", metavar="RECIPE", help="For rows that name none.")
    ] = None,
    seeds: Annotated[str | None, Option(metavar="0,1,2", help="For rows that list none.")] = None,
    other_data: Annotated[
        Path | None, Option(metavar="DIR", help="The second dataset, for transfer.")
    ] = None,
    split: Split = "test",
    metrics: Metrics = None,
    objects: Objects = None,
    photos: ScoredPhotos = None,
    boxes: Boxes = None,
    overwrite: Discard = False,
    gpus: Gpus = None,
    cpus: Cpus = None,
    at_once: AtOnce = None,
    job: Annotated[int | None, Option(hidden=True)] = None,
) -> None:
    """Train and evaluate every row of an experiment, side by side. Run it again to resume."""
    from captionplan.experiments.study.jobs import load_datasets, load_study
    from captionplan.experiments.study.running import Runner
    from captionplan.experiments.study.side_by_side import study_arguments
    from captionplan.metrics.sources import Sources
    from captionplan.runtime.devices import Devices

    devices = (
        Devices.choose(gpus, cpus, needed=not dry_run) if job is None else Devices.choose(cpus=cpus and 1)
    )
    datasets = load_datasets(data, other_data)
    expanded = load_study(study, datasets["main"], overrides or [], size, recipe, seeds, job is not None)
    sources = Sources(objects, photos, boxes)
    runner = Runner(expanded.jobs, run, datasets, split, metrics, devices, overwrite, sources)
    jobs = expanded.chosen(row or []) if job is None else [expanded.jobs[job]]
    if dry_run:
        _foresee([(runner, jobs)], at_once)
        return
    given = {"data": data, "other_data": other_data, "run": run, "overwrite": overwrite, "cpus": cpus}
    rows = {"size": size, "recipe": recipe, "seeds": seeds}
    scoring = {"split": split, "metrics": metrics, "objects": objects, "photos": photos, "boxes": boxes}
    arguments = study_arguments(study, overrides or [], **given, **rows, **scoring)
    _run_studies([(runner, jobs, arguments)], at_once, job is None)


def _foresee(studies: Sequence[tuple["Runner", Sequence["Job"]]], at_once: int | None) -> None:
    rows, counted = [], set[str]()
    for runner, jobs in studies:
        runner.check(jobs)
        show.jobs(runner.forecast(jobs))
        prefix = f"{jobs[0].placing.study}: " * (len(studies) > 1)
        rows += [(prefix + name, stages) for name, stages in runner.costs(jobs, counted)]
    if rows:
        show.costs(rows, runner.devices.accelerator, at_once or runner.devices.count)


def _run_studies(
    studies: Sequence[tuple["Runner", Sequence["Job"], Sequence[str]]], at_once: int | None, tidy: bool = True
) -> None:
    """Each with its jobs, and the arguments of `study` that stand for it."""
    from captionplan.experiments.study.side_by_side import side_by_side

    outcomes = []
    for runner, jobs, _ in studies:
        runner.check(jobs)
    for runner, jobs, arguments in studies:
        show.jobs(runner.forecast(jobs))
        if tidy:
            runner.tidy()
        own = list(side_by_side(runner, jobs, at_once or runner.devices.count, arguments))
        show.outcomes(own, runner.split, runner.folder)
        outcomes += own
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        raise Exit(2 if all(isinstance(error, InputError) for error in errors) else 1)
    if missing := {name for outcome in outcomes if outcome.record for name in outcome.record.unavailable}:
        say(f"{' and '.join(sorted(missing))} could not run. The records say why.")
        raise Exit(1)


def reproduce(
    name: Annotated[str, Argument(metavar="DATASET", help="coco, coco-siglip2 or flickr30k.")],
    source: Annotated[Path, Argument(metavar="SOURCE", help="The folder of downloads, packed or not.")],
    overrides: Overrides = None,
    data: Annotated[
        Path | None, Option(metavar="DIR", help="For the dataset. By default data/DATASET.")
    ] = None,
    run: Annotated[Path | None, Option(metavar="DIR", help="For the runs. By default runs/DATASET.")] = None,
    study: Annotated[
        list[str] | None, Option("--study", metavar="STUDY", help="Only this one. May be repeated.")
    ] = None,
    size: Annotated[
        str | None, Option(metavar="NAME", help="$size in recipe names, such as coco-large.")
    ] = None,
    seeds: Annotated[str | None, Option(metavar="0,1,2", help="For rows that list none.")] = None,
    parser: Annotated[
        str | None,
        Option(metavar="NAME", help="stanza or spacy. With none, rows that need trees are left out."),
    ] = None,
    trees: Annotated[Path | None, Option(metavar="FILE", help="Penn brackets, in place of a parser.")] = None,
    metrics: Metrics = None,
    dry_run: DryRun = False,
    at_once: AtOnce = None,
    gpus: Gpus = None,
    cpus: Cpus = None,
) -> None:
    """From the published downloads to the report of both papers' tables. Run it again to resume."""
    from tempfile import TemporaryDirectory

    from captionplan.data.prepare import ParsingOptions
    from captionplan.experiments.reproduce import Reproduction
    from captionplan.pages.report import report

    data, run = data or Path("data", name), run or Path("runs", name)
    whole = Reproduction(name, source, data, run, ParsingOptions(parser, trees=trees), metrics, gpus, cpus)
    whole.check(dry_run)
    with TemporaryDirectory() as folder:
        dataset = whole.stand_in(Path(folder)) if dry_run else whole.dataset()
        studies = whole.studies(dataset, study, overrides or [], size, seeds)
        if dry_run:
            _foresee([own[:2] for own in studies], at_once)
            return
    try:
        _run_studies(studies, at_once)
    finally:
        if sys.exc_info()[0] in (None, Exit) and any(run.glob("records/*/*.json")):
            print(report([run], run / "report"))


def trial(
    data: Data,
    run: Annotated[Path, Option(metavar="DIR", help="The folder for all of a sweep's runs.")],
    settings: Annotated[
        list[str], Argument(metavar="recipe=NAME [KEY=VALUE]...", help="As a W&B agent gives them.")
    ],
    through: Annotated[str | None, Option(metavar="STAGE", help="Stop after this stage.")] = None,
) -> None:
    """Train one point of a W&B sweep, and report its CIDEr-D on validation. It never reads the test split."""
    from captionplan.experiments.trial import trial

    show.record(trial(settings, data, run, through))


def report(
    records: Annotated[
        list[Path], Argument(metavar="RECORDS...", help="Records, folders that hold them, or results files.")
    ],
    out: OutFolder,
    reference: Annotated[
        str | None, Option(metavar="ROW", help="Compare with this row, in the tables that have it.")
    ] = None,
    wandb: Annotated[bool, Option("--wandb", help="Also log the tables to W&B, offline.")] = False,
    online: Annotated[
        str | None, Option(metavar="ENTITY", help="Log them online instead, and save the dashboard there.")
    ] = None,
    project: Annotated[str, Option(metavar="NAME", help="The W&B project.")] = "captionplan",
    references: Annotated[
        Path | None,
        Option(
            "--references",
            "--data",
            metavar="FILE",
            help="For results files: their references, or a dataset.",
        ),
    ] = None,
    metrics: Metrics = None,
    objects: Objects = None,
    photos: ScoredPhotos = None,
    image_field: ImageField = None,
    caption_field: CaptionField = None,
) -> None:
    """Turn records into one HTML page, and each table into Markdown, LaTeX and CSV."""
    from captionplan.data.readers.columns import Fields
    from captionplan.experiments.outside import records_and_results
    from captionplan.metrics.sources import Sources
    from captionplan.pages.report import report

    read = partial(
        records_and_results,
        references=references,
        metrics=metrics,
        sources=Sources(objects, photos),
        fields=Fields(image_field, caption_field),
    )
    print(report(records, out, reference, project if wandb or online else None, online, read))
