"""The commands that run experiments and report them."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from captionplan.cli import show
from captionplan.cli.options import (
    CaptionField,
    Cpus,
    Data,
    Discard,
    Gpus,
    ImageField,
    Metrics,
    Objects,
    OutFolder,
    Overrides,
    ScoredPhotos,
    Split,
)
from captionplan.errors import InputError
from captionplan.progress import say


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
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be run.")] = False,
    size: Annotated[
        str | None, Option(metavar="NAME", help="$size in recipe names: coco, flickr8k or tiny.")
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
    overwrite: Discard = False,
    gpus: Gpus = None,
    cpus: Cpus = None,
) -> None:
    """Train and evaluate every row of an experiment. Run it again to resume."""
    from captionplan.metrics.sources import Sources
    from captionplan.runtime.devices import Devices
    from captionplan.study.command import load_datasets, load_study
    from captionplan.study.running import Runner

    devices, datasets = Devices.choose(gpus, cpus), load_datasets(data, other_data)
    expanded = load_study(study, datasets["main"], overrides or [], size, recipe, seeds)
    jobs = expanded.chosen(row or [])
    runner = Runner(
        expanded.jobs, run, datasets, split, metrics, devices, overwrite, Sources(objects, photos)
    )
    runner.check(jobs)
    show.jobs(runner.forecast(jobs))
    if dry_run:
        return
    outcomes = list(runner.run(jobs))
    show.outcomes(outcomes, split, runner.folder)
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        raise Exit(2 if all(isinstance(error, InputError) for error in errors) else 1)
    if missing := {name for outcome in outcomes if outcome.record for name in outcome.record.unavailable}:
        say(f"{' and '.join(sorted(missing))} could not run. The records say why.")
        raise Exit(1)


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
    from captionplan.evaluation.outside import records_and_results
    from captionplan.ingest.captions.columns import Fields
    from captionplan.metrics.sources import Sources
    from captionplan.reports.report import report

    read = partial(
        records_and_results,
        references=references,
        metrics=metrics,
        sources=Sources(objects, photos),
        fields=Fields(image_field, caption_field),
    )
    print(report(records, out, reference, project if wandb or online else None, online, read))
