"""The `captionplan` command. Each command imports its pipeline when called, so `--help` is quick."""

import errno
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from captionplan.cli import show
from captionplan.errors import InputError

app = Typer(
    help="Image captioners that plan before they write.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[Path, Option(metavar="DIR", help="A dataset folder from `prepare` or `synth`.")]
OutFolder = Annotated[Path, Option(metavar="DIR", help="The folder to write.")]
OutFeatures = Annotated[Path, Option(metavar="FILE", help="The features file to write.")]
Metrics = Annotated[
    str | None,
    Option(metavar="A,B", help="BLEU, ROUGE-L and CIDEr-D by default. METEOR and SPICE need Java."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON and nothing else.")]
Best = Annotated[
    int, Option(min=1, max=100, metavar="N", help="Up to this many different captions an image.")
]
Changes = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change `precision`, or a `decoding` or `composer` key. May be repeated.",
    ),
]
Gpus = Annotated[
    int | None, Option(min=1, metavar="N", help="GPUs on each node. By default one, if there is one.")
]
Cpus = Annotated[int | None, Option(min=1, max=256, metavar="N", help="Processes on each node, with no GPU.")]
Nodes = Annotated[int | None, Option(min=1, metavar="N", help="Machines, under torchrun or srun.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is already there.")]


@app.command()
def demo(out: OutFolder = Path("captionplan-demo"), overwrite: Overwrite = False) -> None:
    """Train HS-PLAN and CompCap on synthetic scenes and show their captions."""
    from captionplan.pipeline.demo import demo

    for record in demo(out, overwrite):
        show.record(record)
        show.samples(record)


@app.command()
def synth(
    out: OutFolder,
    images: Annotated[
        int, Option(min=10, max=1_000_000, help="A tenth go to val, and a tenth to test.")
    ] = 300,
    seed: Annotated[int, Option(min=0)] = 0,
    shuffled: Annotated[
        bool, Option("--shuffled", help="A control: give each scene another's regions.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Make a dataset of synthetic scenes."""
    from captionplan.pipeline.synth import synth

    synth(out, images, seed, shuffled, overwrite)
    inspect(out)


@app.command()
def extract(
    photos: Annotated[Path, Argument(metavar="PHOTOS", help="A folder of photos. Subfolders count.")],
    out: OutFeatures,
    labels: Annotated[Path | None, Option(metavar="FILE", help="Objects to look for, one a line.")] = None,
    size: Annotated[int, Option(help="The detector's input: a multiple of 32, up to 768.")] = 384,
    regions: Annotated[int, Option(min=1, max=100, help="The most regions to keep a photo.")] = 20,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Name unreadable photos and go on.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Find labelled regions in photos. Run it again to resume."""
    from captionplan.pipeline.extract import DetectorSettings, extract

    extract(photos, out, DetectorSettings(size=size, regions=regions), labels, skip_bad, overwrite)
    inspect(out)


@app.command("import")
def import_(
    sources: Annotated[
        list[Path], Argument(metavar="SOURCE...", help="TSV, YAML or hdf5 files, or folders.")
    ],
    out: OutFeatures,
    objects: Annotated[Path | None, Option(metavar="VOCAB", help="The names of the object ids.")] = None,
    attributes: Annotated[
        Path | None, Option(metavar="VOCAB", help="The names of the attribute ids.")
    ] = None,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Name damaged rows and go on.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Convert bottom-up, LXMERT, Oscar, VinVL, Meshed-Memory or .npz features."""
    from captionplan.pipeline.import_features import import_features

    import_features(sources, out, objects, attributes, skip_bad, overwrite)
    inspect(out)


@app.command()
def prepare(
    captions: Annotated[
        list[Path], Option(metavar="FILE...", help="JSON, JSON lines, tables or token files.")
    ],
    features: Annotated[Path, Option(metavar="FILE", help="From `extract` or `import`.")],
    out: OutFolder,
    train: Annotated[
        Path | None, Option(metavar="LIST", help="The training images, one name a line.")
    ] = None,
    val: Annotated[Path | None, Option(metavar="LIST", help="The validation images.")] = None,
    test: Annotated[Path | None, Option(metavar="LIST", help="The test images.")] = None,
    seed: Annotated[int, Option(min=0, help="For making up a split that is not given.")] = 0,
    tagger: Annotated[
        bool | None,
        Option(
            "--tagger/--no-tagger",
            help="Always, or never. By default it fills in missing labels.",
            show_default=False,
        ),
    ] = None,
    more_captions: Annotated[list[Path] | None, Argument(hidden=True, metavar="")] = None,
    min_count: Annotated[int, Option(min=1, help="Training uses that put a word in the vocabulary.")] = 5,
    synonyms: Annotated[Path | None, Option(metavar="FILE", help="More words that name labels.")] = None,
    skip_missing: Annotated[
        bool, Option("--skip-missing", help="Leave out images that lack either.")
    ] = False,
    parser: Annotated[
        str | None, Option(metavar="NAME", help="stanza (the default, if its model is there), spacy or none.")
    ] = None,
    parser_model: Annotated[
        str | None, Option(metavar="DIR", help="stanza's resources folder, or a spaCy model.")
    ] = None,
    download_parser: Annotated[bool, Option("--download-parser", help="Fetch stanza's model.")] = False,
    trees: Annotated[Path | None, Option(metavar="FILE", help="Penn brackets, in place of a parser.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Join captions to features: vocabulary, splits, oracle plans, and trees for CompCap."""
    from captionplan.pipeline.parsing import ParsingOptions
    from captionplan.pipeline.prepare import prepare

    # An option takes one value, so the other files of `--captions A B` arrive as arguments.
    files = [*captions, *(more_captions or [])]
    splits = {name: path for name, path in (("train", train), ("val", val), ("test", test)) if path}
    parsing = ParsingOptions(parser, parser_model, download_parser, trees)
    prepare(files, features, splits, out, min_count, synonyms, skip_missing, overwrite, parsing, tagger, seed)
    inspect(out)


@app.command()
def inspect(
    path: Annotated[Path, Argument(metavar="PATH")],
    plans: Annotated[
        int, Option(min=0, help="Show this many training captions with their oracle plans.")
    ] = 0,
    as_json: AsJson = False,
) -> None:
    """Describe a features file, a dataset, a run or a checkpoint."""
    from captionplan.pipeline.inspect import inspect

    (show.as_json if as_json else show.summary)(inspect(path, plans))


@app.command()
def train(
    recipe: Annotated[
        str, Argument(metavar="RECIPE", help="A YAML file, or a shipped name like hsplan-tiny.")
    ],
    data: Data,
    run: Annotated[Path, Option(metavar="DIR", help="The folder for checkpoints, logs and records.")],
    overrides: Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Recipe changes.")] = None,
    through: Annotated[str | None, Option(metavar="STAGE", help="Stop after this stage.")] = None,
    init: Annotated[Path | None, Option(metavar="CHECKPOINT", help="Go on from this model's stage.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Discard stages whose settings differ.")] = False,
    gpus: Gpus = None,
    cpus: Cpus = None,
    nodes: Nodes = None,
) -> None:
    """Train a recipe's missing stages. Run it again to resume."""
    from captionplan.pipeline.devices import Devices
    from captionplan.pipeline.recipe import load_recipe
    from captionplan.pipeline.train import train

    devices = Devices.choose(gpus, cpus, nodes)
    train(load_recipe(recipe, overrides or []), data, run, through, init, overwrite, devices)


@app.command()
def evaluate(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="A run or checkpoint. Several are an ensemble.")
    ],
    data: Data,
    split: Annotated[str, Option(help="train, val or test.")] = "test",
    stage: Annotated[
        str | None, Option("--stage", metavar="STAGE", help="By default the last finished.")
    ] = None,
    beam: Annotated[int | None, Option(min=1, max=100, help="By default the recipe's.")] = None,
    metrics: Metrics = None,
    oracle: Annotated[
        str | None, Option(metavar="WHAT", help="HS-PLAN's `plans`, or CompCap's `phrases` or `order`.")
    ] = None,
    best: Best = 1,
    changes: Changes = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Also write COCO's results format.")] = None,
    gpus: Gpus = None,
    cpus: Cpus = None,
    nodes: Nodes = None,
    as_json: AsJson = False,
) -> None:
    """Caption a split and score it."""
    from captionplan.pipeline.devices import Devices
    from captionplan.pipeline.evaluate import evaluate
    from captionplan.pipeline.networks import Search

    search, devices = Search(beam, best, changes or ()), Devices.choose(gpus, cpus, nodes)
    record = evaluate(runs, data, split, stage, search, metrics, oracle, out, devices)
    if as_json:
        show.as_json({key: value for key, value in vars(record).items() if key != "captions"})
    else:
        show.record(record)


@app.command()
def score(
    references: Annotated[Path, Option(metavar="FILE", help="Any caption file, or a dataset folder.")],
    results: Annotated[Path, Option(metavar="FILE", help="One caption an image, as in COCO's format.")],
    metrics: Metrics = None,
    as_json: AsJson = False,
) -> None:
    """Score any system's captions."""
    from captionplan.pipeline.score import score

    (show.as_json if as_json else show.scored)(score(references, results, metrics))


@app.command()
def caption(
    run: Annotated[Path, Option("--run", metavar="RUN", help="A run folder or a checkpoint.")],
    photos: Annotated[
        list[Path] | None, Argument(metavar="[PHOTO]...", help="Photos, or folders of them.")
    ] = None,
    data: Annotated[Path | None, Option(metavar="DIR", help="The dataset that holds --image.")] = None,
    image: Annotated[list[str] | None, Option(metavar="ID", help="A stored image. May be repeated.")] = None,
    best: Best = 1,
    phrase: Annotated[
        list[str] | None, Option(metavar="TEXT", help="CompCap: a phrase to use. May be repeated.")
    ] = None,
    ban: Annotated[
        list[str] | None, Option(metavar="WORDS", help="CompCap: no phrase with these words.")
    ] = None,
    weight: Annotated[
        list[str] | None, Option(metavar="WORDS=X", help="CompCap: scale such phrases' probability.")
    ] = None,
    changes: Changes = None,
    as_json: AsJson = False,
) -> None:
    """Caption photos or stored images, and show their plans or trees."""
    if bool(photos) == bool(data) or bool(data) != bool(image):
        raise InputError("Give either photos, or both --data and --image.")
    from captionplan.pipeline.caption import caption_photos, caption_stored
    from captionplan.pipeline.networks import Search
    from captionplan.pipeline.steering import Steering

    search, steering = (
        Search(None, best, changes or ()),
        Steering.parse(phrase or [], ban or [], weight or []),
    )
    if data and image:
        results = caption_stored(run, data, image, search, steering)
    else:
        results = caption_photos(run, photos or [], search, steering)
    (show.as_json if as_json else show.captions)(results)


def main() -> None:
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # DDP advises on arguments that a user cannot reach
    try:
        app(prog_name="captionplan")
    except InputError as error:
        _fail(str(error))
    except (
        FileNotFoundError,
        FileExistsError,
        IsADirectoryError,
        NotADirectoryError,
        PermissionError,
    ) as error:
        _fail(f"{error.filename}: {error.strerror}. Check the path." if error.filename else str(error))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _fail(f"{error.strerror}. What was saved before is whole. Make room, and run the same command.", 1)


def _fail(message: str, status: int = 2) -> None:
    print(f"captionplan: {message}", file=sys.stderr)
    sys.exit(status)
