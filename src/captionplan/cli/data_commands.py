"""The commands that make and describe data."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from captionplan.cli import show
from captionplan.cli.options import AsJson, CaptionField, ImageField, OutFeatures, OutFolder, Overwrite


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
    from captionplan.data.synthetic import synth

    synth(out, images, seed, shuffled, overwrite)
    inspect(out)


def extract(
    photos: Annotated[Path, Argument(metavar="PHOTOS", help="A folder of photos. Subfolders count.")],
    out: OutFeatures,
    backbone: Annotated[
        str, Option(metavar="NAME", help="siglip2, siglip2-regions, owlvit or your.module:Class.")
    ] = "siglip2",
    labels: Annotated[Path | None, Option(metavar="FILE", help="Objects to look for, one a line.")] = None,
    size: Annotated[
        int | None, Option(help="owlvit's input: a multiple of 32, up to 768. By default 384.")
    ] = None,
    regions: Annotated[
        int | None,
        Option(
            min=1,
            max=100,
            help="The most that are kept. By default 20 for owlvit, and 10 for siglip2-regions.",
        ),
    ] = None,
    gpus: Annotated[
        int | None, Option(min=1, metavar="N", help="GPUs to use. By default one, if there is one.")
    ] = None,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Name unreadable photos and go on.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Find labelled regions in photos. Run it again to resume."""
    from captionplan.vision.catalogue import choose
    from captionplan.vision.extract import extract

    extract(photos, out, choose(backbone, size, regions), labels, skip_bad, overwrite, gpus)
    inspect(out)


def import_(
    sources: Annotated[
        list[Path],
        Argument(metavar="SOURCE...", help="TSV, YAML, HDF5, safetensors or NumPy files, or folders."),
    ],
    out: OutFeatures,
    objects: Annotated[Path | None, Option(metavar="VOCAB", help="The names of the object ids.")] = None,
    attributes: Annotated[
        Path | None, Option(metavar="VOCAB", help="The names of the attribute ids.")
    ] = None,
    ids: Annotated[
        Path | None, Option(metavar="LIST", help="For one stacked array: its images' ids, in order.")
    ] = None,
    width_axis: Annotated[
        str | None,
        Option(metavar="first|last", help="Which axis of an image's array is the features' width."),
    ] = None,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Name damaged rows and go on.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Convert bottom-up, LXMERT, Oscar, VinVL or Meshed-Memory features, or plain arrays."""
    from captionplan.vision.import_features import import_features

    import_features(sources, out, objects, attributes, skip_bad, overwrite, ids, width_axis)
    inspect(out)


def prepare(
    captions: Annotated[
        list[Path], Option(metavar="FILE...", help="JSON, spreadsheets, token files or a folder of .txt.")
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
    text: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Captions with no photos, one a line. Can repeat.")
    ] = None,
    scene_graphs: Annotated[
        Path | None, Option(metavar="DIR", help="SGAE's published graphs, one .npy file an image.")
    ] = None,
    boxes: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="COCO's instances, Flickr30k Entities, or a table of boxes. Can repeat."),
    ] = None,
    image_field: ImageField = None,
    caption_field: CaptionField = None,
    overwrite: Overwrite = False,
) -> None:
    """Join captions to features: vocabulary, splits, oracle plans, and trees for CompCap."""
    from captionplan.data.prepare import ParsingOptions, prepare
    from captionplan.data.readers.columns import Fields

    # An option takes one value, so the other files of `--captions A B` arrive as arguments.
    files = [*captions, *(more_captions or [])]
    splits = {name: path for name, path in (("train", train), ("val", val), ("test", test)) if path}
    parsing = ParsingOptions(parser, parser_model, download_parser, trees)
    prepare(
        files,
        features,
        splits,
        out,
        min_count,
        synonyms,
        skip_missing,
        overwrite,
        parsing,
        tagger,
        seed,
        text or [],
        Fields(image_field, caption_field),
        scene_graphs,
        boxes or [],
    )
    inspect(out)


def inspect(
    path: Annotated[Path, Argument(metavar="PATH")],
    plans: Annotated[
        int, Option(min=0, help="Show this many training captions with their oracle plans.")
    ] = 0,
    as_json: AsJson = False,
) -> None:
    """Describe a features file, a dataset, a run or a checkpoint."""
    from captionplan.experiments.inspect import inspect

    (show.as_json if as_json else show.summary)(inspect(path, plans))
