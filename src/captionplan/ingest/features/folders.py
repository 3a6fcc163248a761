"""A folder of `<id>.npz` or `.npy`. Boxes are inside, or in a `_box` folder beside it."""

import os
import zipfile
import zlib
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from captionplan.ingest.downloads import failed_download
from captionplan.ingest.features.layout import BOXES, FEATURES, SIZE, detected
from captionplan.ingest.features.source import MAX_REGIONS, MAX_WIDTH, BadRow, Detected, Entry, Source
from captionplan.progress import say

SUFFIXES = (".npz", ".npy")
BOX_FOLDERS = ("_box", "_box_relative")
COMPANIONS = (*BOX_FOLDERS, "_fc")  # `_fc` is the regions' mean, which is made again

_MAX_BYTES = MAX_REGIONS * MAX_WIDTH * 8 + 1000


def array_names(folder: Path) -> list[str]:
    return sorted(n for n in os.listdir(folder) if n.lower().endswith(SUFFIXES) and n[0] != ".")  # noqa: PTH208


def read_folder(folder: Path, names: list[str], width_axis: str | None = None) -> Source:
    if companions := {f"{name[:-4]}_info.npy" for name in names}.intersection(names):
        say(f"{folder}: left out {len(companions)} files that end in _info.npy, which hold no features.")
        names = [name for name in names if name not in companions]
    whole = Path(os.path.abspath(folder))  # noqa: PTH100 (a link's own neighbours count, not its target's)
    beside = [whole.with_name(whole.name.removesuffix("_att") + ending) for ending in BOX_FOLDERS]
    if (boxes := next(filter(Path.is_dir, beside), None)) is None and not _has_boxes(folder / names[0]):
        say(f"There is no {beside[0].name} beside {folder}, so its regions get no boxes.")
    sizes = [(folder / name).stat().st_size for name in names]
    entries = (
        Entry(name[:-4], str(folder / name), size, partial(_load, folder / name, boxes, width_axis))
        for name, size in zip(names, sizes, strict=True)
    )
    return Source(folder, sum(sizes), entries)


def _has_boxes(path: Path) -> bool:
    with suppress(BadRow):
        return detected(_arrays(path), "last").boxes is not None
    return False


def _load(path: Path, boxes: Path | None, width_axis: str | None) -> Detected:
    found = detected(_arrays(path), width_axis)
    if boxes is None:
        return found
    if not (own := boxes / f"{path.stem}.npy").is_file():
        raise BadRow(f"its boxes are missing from {boxes}")
    return replace(found, boxes=next(iter(_arrays(own).values())))


def _arrays(path: Path) -> dict[str, np.ndarray]:
    """Only those that are used are read. Others may be pickled."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise BadRow(f"{path.name} is over {_MAX_BYTES:,} bytes")
        with path.open("rb") as file:
            stored = np.load(file)
            if isinstance(stored, np.ndarray):
                arrays = {"features": stored}
            elif len(stored) > 1 and not any(key.lower() in FEATURES for key in stored):
                raise BadRow(f"{path.name} has no array `feat`, only {', '.join(stored)}")
            else:
                names = [
                    key for key in stored if len(stored) == 1 or key.lower() in (*FEATURES, *BOXES, *SIZE)
                ]
                if sum(stored.zip.getinfo(f"{name}.npy").file_size for name in names) > _MAX_BYTES:
                    raise BadRow(f"{path.name} unpacks to over {_MAX_BYTES:,} bytes")
                arrays = {name: stored[name] for name in names if name.lower() not in (*BOXES, *SIZE)}
                for name in set(names) - set(arrays):
                    with suppress(ValueError):  # pickled
                        if (extra := stored[name]).dtype.kind in "fiu":
                            arrays[name] = extra
    except (ValueError, EOFError, KeyError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error) and "Object arrays" in str(error):
            raise BadRow(f"{path.name} holds pickled objects, which are not read") from error
        fault = failed_download(path) or "is cut short, or is not an array of numbers"
        raise BadRow(f"{path.name} {fault}") from error
    if not arrays or any(array.dtype.kind not in "fiu" for array in arrays.values()):
        raise BadRow(f"{path.name} is not an array of numbers")
    return arrays
