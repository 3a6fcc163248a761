"""ImageCaptioning.pytorch's folders: `cocobu_att/<id>.npz` or `.npy`, with `cocobu_box/<id>.npy` beside."""

import os
import zipfile
import zlib
from functools import partial
from pathlib import Path

import numpy as np

from captionplan.ingest.downloads import failed_download
from captionplan.ingest.features.source import MAX_REGIONS, MAX_WIDTH, BadRow, Detected, Entry, Source
from captionplan.progress import say

SUFFIXES = (".npz", ".npy")
BOXES = ("_box", "_box_relative")
COMPANIONS = (*BOXES, "_fc")  # `_fc` is the regions' mean, which is made again

_KEYS = ("feat", "z")
_MAX_BYTES = MAX_REGIONS * MAX_WIDTH * 8 + 1000


def array_names(folder: Path) -> list[str]:
    return sorted(n for n in os.listdir(folder) if n.lower().endswith(SUFFIXES) and n[0] != ".")  # noqa: PTH208


def read_folder(folder: Path, names: list[str]) -> Source:
    whole = Path(os.path.abspath(folder))  # noqa: PTH100 (a link's own neighbours count, not its target's)
    beside = [whole.with_name(whole.name.removesuffix("_att") + ending) for ending in BOXES]
    if (boxes := next(filter(Path.is_dir, beside), None)) is None:
        say(f"There is no {beside[0].name} beside {folder}, so its regions get no boxes.")
    sizes = [(folder / name).stat().st_size for name in names]
    entries = (
        Entry(name[:-4], str(folder / name), size, partial(_load, folder / name, boxes))
        for name, size in zip(names, sizes, strict=True)
    )
    return Source(folder, sum(sizes), entries)


def _load(path: Path, boxes: Path | None) -> Detected:
    features = _array(path)
    if features.ndim == 3 and features.size:  # a ResNet's grid
        features = features.reshape(-1, features.shape[2])
    if boxes is None:
        return Detected(features)
    if not (own := boxes / f"{path.stem}.npy").is_file():
        raise BadRow(f"its boxes are missing from {boxes}")
    return Detected(features, _array(own))


def _array(path: Path) -> np.ndarray:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise BadRow(f"{path.name} is over {_MAX_BYTES:,} bytes")
        with path.open("rb") as file:
            array = np.load(file)
            if not isinstance(array, np.ndarray):
                if (name := next((key for key in array if key in _KEYS or len(array) == 1), None)) is None:
                    raise BadRow(f"{path.name} has no array `feat`, only {', '.join(array)}")
                if array.zip.getinfo(f"{name}.npy").file_size > _MAX_BYTES:
                    raise BadRow(f"{path.name} unpacks to over {_MAX_BYTES:,} bytes")
                array = array[name]
    except (ValueError, EOFError, KeyError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        fault = failed_download(path) or "is cut short, or is not an array of numbers"
        raise BadRow(f"{path.name} {fault}") from error
    if array.dtype.kind not in "fiu":
        raise BadRow(f"{path.name} is not an array of numbers")
    return array
