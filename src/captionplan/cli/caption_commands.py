"""The commands that show what a model says of images."""

import gc
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from captionplan.cli import show
from captionplan.cli.options import (
    AsJson,
    Best,
    CaptionField,
    Changes,
    ImageField,
    OutFolder,
    Overwrite,
    Split,
    Unconstrained,
)
from captionplan.runtime.errors import InputError
from captionplan.runtime.imports import without_collection

if TYPE_CHECKING:
    from captionplan.inference.subjects import Subjects

Photos = Annotated[list[Path] | None, Argument(metavar="[PHOTO]...", help="Photos, or folders of them.")]
Stored = Annotated[Path | None, Option(metavar="DIR", help="A dataset, whose stored images are used.")]
Images = Annotated[list[str] | None, Option(metavar="ID", help="An image of --data. May be repeated.")]
Folder = Annotated[Path | None, Option("--photos", metavar="DIR", help="The folder that has the photos.")]
Plan = Annotated[
    list[str] | None,
    Option(metavar="A,B", help="What to mention, in order: words, or places as @x:y or @x1:y1:x2:y2."),
]
Phrases = Annotated[
    list[str] | None, Option(metavar="TEXT", help="CompCap: a phrase to use. May be repeated.")
]
Words = Annotated[
    Path | None, Option(metavar="FILE", help="Your own names of things, one a line, to use where they fit.")
]
RUN = "A run folder, a checkpoint, or wordplan, hsplan or compcap, which ship."


def caption(
    photos: Photos = None,
    run: Annotated[list[Path] | None, Option("--run", metavar="RUN", help=RUN)] = None,
    data: Stored = None,
    image: Images = None,
    plan: Plan = None,
    regions: Annotated[bool, Option("--regions", help="Also list each image's regions by number.")] = False,
    unconstrained: Unconstrained = False,
    best: Best = 1,
    phrase: Phrases = None,
    ban: Annotated[list[str] | None, Option(metavar="WORDS", help="Words that no caption may have.")] = None,
    weight: Annotated[
        list[str] | None, Option(metavar="WORDS=X", help="CompCap: scale such phrases' probability.")
    ] = None,
    changes: Changes = None,
    words: Words = None,
    cased: Annotated[bool, Option("--cased/--plain", help="Capitals and a full stop, or neither.")] = True,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Save to .csv, .json, .jsonl, .parquet, or the COCO server's .zip."),
    ] = None,
    sidecar: Annotated[bool, Option("--sidecar", help="Save a .txt file beside each photo.")] = False,
    xmp: Annotated[
        bool, Option("--xmp", help="Save to an .xmp file beside each, for photo managers.")
    ] = False,
    prefix: Annotated[
        str, Option(metavar="TEXT", help="Put this before each caption, exactly as typed.")
    ] = "",
    suffix: Annotated[str, Option(metavar="TEXT", help="And this after it.")] = "",
    skip_existing: Annotated[
        bool, Option("--skip-existing", help="Keep the captions that are saved, and add the rest.")
    ] = False,
    overwrite: Overwrite = False,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Name unreadable photos and go on.")] = False,
    as_json: AsJson = False,
) -> None:
    """Caption photos or stored images, and show their plans or trees."""
    if bool(photos) == bool(data) or bool(data) != bool(image):
        raise InputError("Give either photos, or both --data and --image.")
    if run and run[1:]:
        raise InputError("`caption` takes one --run. `captionplan gallery` sets two side by side.")
    with without_collection():
        from captionplan.inference.captioning import Captioning, Destinations
        from captionplan.inference.model import Model
        from captionplan.inference.subjects import Photos
        from captionplan.models.catalogue import shipped_model
        from captionplan.models.request import Request

    gc.freeze()  # what was imported lasts until the end
    request = Request.typed(
        _plan(plan, photos), phrase or [], ban or [], weight or [], best, unconstrained, words or ()
    )
    subjects = _subjects(photos, data, image)
    chosen = run[0] if run else shipped_model(request, subjects.kind, changes or (), regions)
    model = Model(chosen, changes=changes or ())
    model.check(request)
    files = subjects.photos if isinstance(subjects, Photos) else {}
    sidecars = [".txt"] * sidecar + [".xmp"] * xmp
    destinations = Destinations(files, out, sidecars, skip_existing, overwrite)
    captioned = Captioning(model, request, destinations, cased, regions, skip_bad, (prefix, suffix))(subjects)
    if as_json:
        show.as_json([entry for own in captioned for entry in own.entries])
    elif destinations.any:
        show.saved(sum(1 for _ in captioned), out, sidecars)
    else:
        for own in captioned:
            show.captions(own)


def serve(
    photos: Photos = None,
    run: Annotated[list[Path] | None, Option("--run", metavar="RUN", help=f"{RUN} May be repeated.")] = None,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes any free one.")] = 8000,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Anyone who can reach it sees the photos.")
    ] = "127.0.0.1",
    keep: Annotated[Path, Option(metavar="DIR", help="The folder for corrections and added photos.")] = Path(
        "captionplan-corrections"
    ),
    words: Words = None,
    browser: Annotated[bool, Option(help="Open the page, if this is a terminal.")] = True,
) -> None:
    """Edit plans and correct captions on a live page."""
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError('`serve` needs a web server. In the clone, run: pip install ".[serve]"')
    with without_collection():
        from captionplan.pages.live.server import serve

    serve(photos or [], run or [], host, port, keep, browser and sys.stdout.isatty(), words)


def gallery(
    out: Annotated[Path, Option(metavar="FILE", help="The page to write.")] = Path("gallery.html"),
    photos: Photos = None,
    run: Annotated[
        list[Path] | None,
        Option("--run", metavar="RUN", help=f"{RUN} Or a results file. Two are set side by side."),
    ] = None,
    data: Stored = None,
    split: Split = "val",
    image: Images = None,
    folder: Folder = None,
    plan: Plan = None,
    phrase: Phrases = None,
    limit: Annotated[int, Option(min=1, max=10_000, metavar="N", help="The most images to draw.")] = 1000,
    image_field: ImageField = None,
    caption_field: CaptionField = None,
) -> None:
    """Draw captions with their plans or trees, on one HTML page."""
    from captionplan.data.readers.columns import Fields
    from captionplan.models.catalogue import shipped_model
    from captionplan.models.request import Request
    from captionplan.pages.gallery import gallery

    request = Request.typed(_plan(plan, photos), phrase or [])
    subjects = _subjects(photos, data, image, split, folder)
    gallery(
        run or [shipped_model(request, subjects.kind)],
        subjects,
        out,
        limit,
        request,
        Fields(image_field, caption_field),
    )
    print(out)


def judge(
    runs: Annotated[tuple[Path, Path], Argument(metavar="RUN RUN", help=f"{RUN} Or a results file.")],
    out: OutFolder,
    data: Stored = None,
    split: Split = "test",
    folder: Folder = None,
    count: Annotated[int, Option(min=1, max=1000, metavar="N", help="How many random images.")] = 100,
    seed: Annotated[int, Option(min=0, help="For the images, their order and their sides.")] = 0,
    overwrite: Overwrite = False,
    image_field: ImageField = None,
    caption_field: CaptionField = None,
) -> None:
    """Make a blind page on which people compare two runs' captions."""
    if not (data or folder):
        raise InputError("Give --photos, or --data, or both.")
    from captionplan.data.readers.columns import Fields
    from captionplan.pages.judging import judge

    subjects = _subjects(None, data, None, split, folder)
    print(judge(runs, subjects, out, count, seed, overwrite, Fields(image_field, caption_field)))


def tally(
    key: Annotated[Path, Argument(metavar="KEY", help="The key.json from `judge`, or its folder.")],
    answers: Annotated[
        list[Path], Argument(metavar="ANSWERS...", help="The judges' files, or folders of them.")
    ],
    as_json: AsJson = False,
) -> None:
    """Add up the judges' answers into win, lose and tie."""
    from captionplan.pages.judging import tally

    (show.as_json if as_json else show.tally)(tally(key, answers))


def _plan(parts: list[str] | None, photos: list[Path] | None) -> list[str] | None:
    if parts and (strays := [path for path in photos or [] if not path.suffix and not path.exists()]):
        raise InputError(
            f"There is no photo {strays[0]}. Write a plan with commas and no spaces, or in quotes."
        )
    return parts or None


def _subjects(
    photos: list[Path] | None,
    data: Path | None,
    ids: list[str] | None,
    split: str = "val",
    folder: Path | None = None,
) -> "Subjects":
    from captionplan.inference import subjects

    if data and not photos:
        return subjects.Stored.of(data, ids or [], split, folder)
    if data or ids or not (photos or folder):
        raise InputError(
            "Give either photos, or --data. The folder of a dataset's photos goes after --photos."
        )
    return subjects.Photos.at([*(photos or []), *filter(None, [folder])])
