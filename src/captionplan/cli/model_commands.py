"""The commands that train and evaluate models."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from captionplan.cli import show
from captionplan.cli.options import (
    AsJson,
    Best,
    Boxes,
    CaptionField,
    Changes,
    Cpus,
    Data,
    Discard,
    DryRun,
    Gpus,
    ImageField,
    Metrics,
    Nodes,
    Objects,
    OutFolder,
    Overrides,
    Overwrite,
    ScoredPhotos,
    Split,
    Unconstrained,
)
from captionplan.runtime.plugins import vouch


def demo(out: OutFolder = Path("captionplan-demo"), overwrite: Overwrite = False) -> None:
    """Train HS-PLAN and CompCap on synthetic scenes and show their captions."""
    from captionplan.experiments.study.running import demo

    for record in demo(out, overwrite):
        show.record(record)
        show.samples(record)


def train(
    recipe: Annotated[
        str,
        Argument(
            metavar="RECIPE", help="A YAML file, a shipped name like hsplan-tiny, or a model like hsplan."
        ),
    ],
    data: Data,
    run: Annotated[Path, Option(metavar="DIR", help="The folder for checkpoints, logs and records.")],
    overrides: Overrides = None,
    first: Annotated[
        str | None,
        Option("--from", metavar="STAGE", help="Begin with this stage. With --init, even if it has had it."),
    ] = None,
    through: Annotated[str | None, Option(metavar="STAGE", help="Stop after this stage.")] = None,
    init: Annotated[Path | None, Option(metavar="CHECKPOINT", help="Go on from this model's stage.")] = None,
    overwrite: Discard = False,
    gpus: Gpus = None,
    cpus: Cpus = None,
    nodes: Nodes = None,
    dry_run: DryRun = False,
) -> None:
    """Train a recipe's missing stages. Run it again to resume."""
    from captionplan.data.dataset import Dataset
    from captionplan.models.catalogue import MODELS, method_of
    from captionplan.runtime.devices import Devices
    from captionplan.training.estimate import estimate
    from captionplan.training.recipes import fitting, load_recipe
    from captionplan.training.train import train

    devices = Devices.choose(gpus, cpus, nodes, needed=not dry_run)
    if recipe.lower() in MODELS:
        recipe = fitting(recipe, Dataset.load(data))
    if dry_run:
        method = method_of(load_recipe(recipe, overrides or []))
        stages = estimate(method, Dataset.load(data), devices.accelerator, through)
        show.costs([(own.stage, [own]) for own in stages], devices.accelerator)
        return
    train(load_recipe(recipe, overrides or []), data, run, through, init, overwrite, devices, first)


def finetune(
    photos: Annotated[Path, Argument(metavar="PHOTOS", help="A folder of photos. Subfolders count.")],
    out: Annotated[Path, Option(metavar="RUN", help="The folder for the new model, which --run then takes.")],
    more: Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Recipe changes.")] = None,
    captions: Annotated[
        list[Path] | None,
        Option(metavar="FILE...", help="Any caption files. By default, a .txt file beside each photo."),
    ] = None,
    start: Annotated[
        Path | None, Option("--from", metavar="RUN", help="The model to start from. By default, wordplan.")
    ] = None,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Name unreadable photos and go on.")] = False,
    overwrite: Overwrite = False,
    image_field: ImageField = None,
    caption_field: CaptionField = None,
    as_json: AsJson = False,
) -> None:
    """Teach a model your photos and captions. Run it again to resume."""
    from captionplan.data.readers.columns import Fields
    from captionplan.models.catalogue import shipped_model
    from captionplan.training.finetune import finetune

    # An option takes one value, so the second of several caption files arrives as an argument.
    overrides = [text for text in more or [] if "=" in text and not Path(text).exists()]
    files = [*(captions or []), *(Path(text) for text in more or [] if text not in overrides)]
    vouch(overrides)
    result = finetune(
        photos,
        files,
        out,
        start or shipped_model(),
        overrides,
        skip_bad,
        overwrite,
        Fields(image_field, caption_field),
    )
    (show.as_json if as_json else show.finetuned)(result)


def evaluate(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="A run or checkpoint. Several are an ensemble.")
    ],
    data: Data,
    split: Split = "test",
    stage: Annotated[
        str | None, Option("--stage", metavar="STAGE", help="By default the last finished.")
    ] = None,
    beam: Annotated[int | None, Option(min=1, max=100, help="By default the recipe's.")] = None,
    metrics: Metrics = None,
    objects: Objects = None,
    photos: ScoredPhotos = None,
    boxes: Boxes = None,
    oracle: Annotated[
        str | None,
        Option(
            metavar="WHAT",
            help="`plans` or `words`, `typed` or `reversed`; for CompCap `phrases` or `order`.",
        ),
    ] = None,
    plans: Annotated[
        str | None,
        Option(
            metavar="FILE|HOW",
            help="Follow a file's. HS-PLAN also has `confidence`, `shuffled` and `single`.",
        ),
    ] = None,
    unconstrained: Unconstrained = False,
    phrases_from: Annotated[
        Path | None, Option(metavar="RUN", help="CompCap: take the noun phrases from this run's classifier.")
    ] = None,
    best: Best = 1,
    changes: Changes = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Also write COCO's results format, with any plans.")
    ] = None,
    gpus: Gpus = None,
    cpus: Cpus = None,
    nodes: Nodes = None,
    as_json: AsJson = False,
) -> None:
    """Caption a split and score it."""
    from captionplan.experiments.evaluate import evaluate
    from captionplan.metrics.sources import Sources
    from captionplan.models.request import Request
    from captionplan.runtime.devices import Devices

    request = Request(count=best, oracle=oracle, plans=plans, unconstrained=unconstrained)
    changes = [*(changes or []), *([f"decoding.beam={beam}"] if beam else [])]
    devices, sources = Devices.choose(gpus, cpus, nodes), Sources(objects, photos, boxes)
    record = evaluate(
        runs, data, split, stage, request, metrics, changes, phrases_from, out, devices, sources
    )
    if as_json:
        show.as_json(record.summary())
    else:
        show.record(record)
    if record.unavailable:
        raise Exit(1)


def export(
    run: Annotated[Path, Argument(metavar="RUN", help="A run, a checkpoint or a shipped model.")],
    out: OutFolder,
    stage: Annotated[
        str | None, Option("--stage", metavar="STAGE", help="By default the last finished.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as safetensors, with its configuration and a model card. Nothing is uploaded."""
    from captionplan.experiments.export import export

    export(run, out, stage, overwrite)
    print(f"The model is in {out}, which --run takes. Add its licence to README.md before you share it.")


def doctor(gpus: Gpus = None, cpus: Cpus = None, as_json: AsJson = False) -> None:
    """Describe this machine, and train each method briefly on each device. Put the output in a bug report."""
    from captionplan.experiments.doctor import examine

    found = examine(gpus, cpus)
    (show.as_json if as_json else show.examined)(found)
    if not found.ok:
        raise Exit(1)
