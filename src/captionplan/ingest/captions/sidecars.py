"""Captions in `.txt` files beside their photos, one caption a line."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from captionplan.data.ids import is_file_name
from captionplan.errors import InputError, some
from captionplan.ingest.captions.row import Row, row
from captionplan.ingest.photos import find_photos
from captionplan.ingest.text import numbered_lines
from captionplan.progress import say


def find_sidecars(photos: Mapping[str, Path]) -> dict[str, Path]:
    """Those that exist: `dog.txt` or `dog.jpg.txt` for `dog.jpg`, in any letter case."""
    texts = {
        (folder, path.name.casefold()): path
        for folder in {photo.parent for photo in photos.values()}
        for path in folder.glob("*.[tT][xX][tT]")
    }
    found = {}
    for name, photo in photos.items():
        for stem in (photo.stem, photo.name):
            if sidecar := texts.get((photo.parent, f"{stem}.txt".casefold())):
                found[name] = sidecar
    return found


def check_unshared(sidecars: Mapping[str, Path]) -> None:
    owners: dict[Path, str] = {}
    for name, sidecar in sidecars.items():
        if (owner := owners.setdefault(sidecar, name)) != name:
            raise InputError(f"{sidecar} would be the caption of both {owner} and {name}. Rename one photo.")


def read_sidecars(folder: Path) -> Iterator[Row]:
    if (
        folder.is_dir()
        and not any(folder.rglob("*.[tT][xX][tT]"))
        and not any(is_file_name(own.name) for own in folder.rglob("*"))
    ):
        raise InputError(
            f"{folder} is a folder with no captions in it. Give a file, such as RUN/captions/*.json."
        )
    photos = find_photos(folder)
    if not (sidecars := find_sidecars(photos)):
        raise InputError(f"No photo in {folder} has a .txt file of its name beside it. Give a caption file.")
    check_unshared(sidecars)
    if bare := [name for name in photos if name not in sidecars]:
        say(f"Left out {len(bare)} photos with no .txt file: {some(bare)}.")
    for name, sidecar in sidecars.items():
        for number, line in list(numbered_lines(sidecar)) or [(1, "")]:
            yield row(f"{sidecar}, line {number}", name, line)
