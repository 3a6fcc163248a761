"""The commands that score captions, run experiments and report them."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from captionplan.cli import show
from captionplan.cli.options import (
    AsJson,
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
from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say

# The commands that score any system's captions.

References = Annotated[list[Path], Option(metavar="FILE", help="Any caption file, or a dataset folder.")]
SplitCharacters = Annotated[
    bool, Option("--split-characters", help="Score Chinese, Japanese, Thai and the like by character.")
]


def score(
    references: References,
    results: Annotated[list[Path], Option(metavar="FILE", help="One caption an image, as in COCO's format.")],
    metrics: Metrics = None,
    objects: Objects = None,
    photos: ScoredPhotos = None,
    image_field: ImageField = None,
    caption_field: CaptionField = None,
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
    sources, fields = Sources(objects, photos), Fields(image_field, caption_field)
    scored = score_files(_one(references), results[0], metrics, sources, fields, split_characters, per_image)
    (show.as_json if as_json else show.scored)(scored)
    if scored.unavailable:
        raise Exit(1)


def compare(
    results: Annotated[list[Path], Argument(metavar="RESULTS...", help="The first is the baseline.")],
    references: References,
    metrics: Metrics = None,
    objects: Objects = None,
    photos: ScoredPhotos = None,
    image_field: ImageField = None,
    caption_field: CaptionField = None,
    split_characters: SplitCharacters = False,
    as_json: AsJson = False,
) -> None:
    """Score several systems' captions, and test each one's difference from the first."""
    from captionplan.data.readers.columns import Fields
    from captionplan.experiments.compare import compare
    from captionplan.metrics.sources import Sources

    sources, fields = Sources(objects, photos), Fields(image_field, caption_field)
    compared = compare(_one(references), results, metrics, sources, fields, split_characters)
    (show.as_json if as_json else show.compared)(compared)
    if compared.unavailable:
        raise Exit(1)


def _one(references: list[Path]) -> Path:
    if len(references) > 1:
        raise InputError("Give --references once. Put all the references in one file.")
    return references[0]


# The commands that run experiments and report them.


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
    from captionplan.experiments.study.jobs import load_datasets, load_study
    from captionplan.experiments.study.running import Runner
    from captionplan.metrics.sources import Sources
    from captionplan.runtime.devices import Devices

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
