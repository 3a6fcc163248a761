"""`extract`: a folder of photos to features.h5.

HDF5 does not survive a kill while it is open for writing. So each photo's regions first go to a small
file of their own in `<out>.partial/`, which is what a second try resumes from, and features.h5 is
written from those at the end.
"""

import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from captionplan.runtime.errors import InputError
from captionplan.runtime.hardware import gpu_count, seeing_device
from captionplan.runtime.progress import say, track
from captionplan.runtime.storage import check_features_out, fingerprint, written_whole
from captionplan.vision import catalogue
from captionplan.vision.backbone import Backbone, read_features
from captionplan.vision.features import COLUMNS, PATCHES, write_features
from captionplan.vision.image import ImageFeatures
from captionplan.vision.photos import READING_THREADS, find_photos, read_photo

FAULTS_SHOWN = 20
STORED = (*COLUMNS, PATCHES)


def extract(
    folder: Path,
    out: Path,
    settings: catalogue.Settings,
    labels: Path | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    gpus: int | None = None,
) -> None:
    check_features_out(out, overwrite)
    photos = find_photos(folder)
    backbones = [catalogue.build(settings, labels, device) for device in _devices(gpus)]
    extract_with(backbones, photos, out, skip_bad)


def extract_with(
    backbones: Sequence[Backbone], photos: Mapping[str, Path], out: Path, skip_bad: bool = False
) -> None:
    """`backbones` are copies of one, each on its own device."""
    kind = backbones[0].kind
    partial, made_with = (
        out.with_name(f"{out.name}.partial"),
        fingerprint([kind.source, kind.objects, kind.attributes, STORED]),
    )
    pieces = {
        name: partial / f"{fingerprint([made_with, name, stamp(path)])}.npz" for name, path in photos.items()
    }
    waiting = {name: path for name, path in photos.items() if not pieces[name].exists()}
    if len(waiting) < len(photos):
        say(f"Resuming: {len(photos) - len(waiting)} of {len(photos)} photos are done.")
    if not skip_bad:
        _check_headers(list(waiting.values()))

    faults: list[str] = []

    def leave_out(name: str, fault: InputError) -> None:
        faults.append(str(fault))
        del pieces[name]

    for image in track(read_features(backbones, waiting, leave_out), "Extracting", len(waiting)):
        with written_whole(pieces[image.id]) as temporary, temporary.open("wb") as file:
            np.savez(file, **{name: own for name in STORED if (own := getattr(image, name)) is not None})
    if faults and not skip_bad:
        kept = f" The others are done, and {partial} keeps them for the next try." if pieces else ""
        raise InputError(_listed(faults) + kept)
    for message in faults:
        say(f"Skipped: {message}")
    if not pieces:
        raise InputError(f"There are no readable photos to make {out} from.")

    write_features(out, kind, (_read_piece(name, piece) for name, piece in pieces.items()))
    shutil.rmtree(partial)


def _devices(gpus: int | None) -> list[torch.device]:
    if gpus is None:
        return [seeing_device()]
    if gpus > (found := gpu_count()):
        raise InputError(f"--gpus asks for {gpus}, and this machine has {found}. Ask for fewer, or omit it.")
    return [torch.device("cuda", index) for index in range(gpus)]


def stamp(path: Path) -> tuple[int, int] | None:
    """Changes when the photo does. A broken link has none, and is reported as unreadable."""
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None


def _check_headers(photos: Sequence[Path]) -> None:
    """Most bad photos show in their headers. If one does, all the bad ones are named before the slow work."""
    with ThreadPoolExecutor(READING_THREADS) as readers:
        if all(track(readers.map(_opens, photos), "Checking photos", len(photos))):
            return
        checked = track(readers.map(_fault, photos), "Looking for bad photos", len(photos))
        if faults := [fault for fault in checked if fault]:
            raise InputError(_listed(faults))


def _opens(path: Path) -> bool:
    try:
        str(path).encode()
        Image.open(path).close()
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError):
        return False
    return True


def _fault(path: Path) -> str | None:
    try:
        read_photo(path)
    except InputError as error:
        return str(error)
    return None


def _listed(faults: Sequence[str]) -> str:
    remedy = f"{len(faults)} of the photos cannot be read. Replace or remove them, or add --skip-bad."
    return "\n".join([*faults[:FAULTS_SHOWN], remedy])


def _read_piece(image_id: str, piece: Path) -> ImageFeatures:
    with np.load(piece) as columns:
        return ImageFeatures(image_id, **columns)
