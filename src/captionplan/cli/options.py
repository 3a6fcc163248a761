"""Options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from captionplan.runtime.plugins import vouch
from captionplan.runtime.settings import MOST_CAPTIONS


def naming_code(value: Any) -> Any:
    """The callback of an option in which the user may name a module, which then needs no --trust-code."""
    vouch(value)
    return value


TrustCode = Annotated[
    bool, Option("--trust-code", help="Import the modules that a stored model names, which runs them.")
]
Data = Annotated[Path, Option(metavar="DIR", help="A dataset folder from `prepare` or `synth`.")]
OutFolder = Annotated[Path, Option(metavar="DIR", help="The folder to write.")]
OutFeatures = Annotated[Path, Option(metavar="FILE", help="The features file to write.")]
Metrics = Annotated[
    str | None,
    Option(
        metavar="A,B",
        callback=naming_code,
        help="Of bleu, rouge and cider (the default), meteor, spice, chair, match, grounding "
        "and your.module:Class.",
    ),
]
Objects = Annotated[
    Path | None, Option(metavar="FILE", help="For chair: COCO's instances, or a table of ids and classes.")
]
Boxes = Annotated[
    Path | None,
    Option(metavar="FILE", help="For grounding: COCO's instances, Flickr30k Entities, or a table."),
]
ScoredPhotos = Annotated[
    Path | None, Option(metavar="DIR", help="For match, unless the dataset has SigLIP 2's features.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON and nothing else.")]
Best = Annotated[
    int, Option(min=1, max=MOST_CAPTIONS, metavar="N", help="Up to this many different captions an image.")
]
Changes = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        callback=naming_code,
        help="Change `precision`, or a `decoding`, `picking` or `composer` key. May be repeated.",
    ),
]
Gpus = Annotated[
    int | None, Option(min=1, metavar="N", help="GPUs on each node. By default one, if there is one.")
]
Cpus = Annotated[int | None, Option(min=1, max=256, metavar="N", help="Processes on each node, with no GPU.")]
Nodes = Annotated[int | None, Option(min=1, metavar="N", help="Machines, under torchrun or srun.")]
DryRun = Annotated[
    bool,
    Option("--dry-run", help="Only show the steps, hours, memory and disk that it takes. It needs no GPU."),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is already there.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Recipe changes.")]
Discard = Annotated[bool, Option("--overwrite", help="Discard stages whose settings differ.")]
Split = Annotated[str, Option(help="train, val or test.")]
Unconstrained = Annotated[
    bool, Option("--unconstrained", help="Leave it to the network alone to follow a typed plan.")
]
ImageField = Annotated[
    str | None, Option(metavar="NAME", help="The column or key that names the image, in files that have it.")
]
CaptionField = Annotated[
    str | None, Option(metavar="NAME", help="The column or key with the caption, in files that have it.")
]
ReferenceField = Annotated[
    str | None,
    Option(metavar="NAME", help="The references' column or key, which may be in the results file."),
]
