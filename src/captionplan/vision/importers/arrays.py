"""Features as plain arrays, in HDF5, safetensors or NumPy files."""

import os
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import orjson
from safetensors import SafetensorError, safe_open

from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import say
from captionplan.text.files import (
    MAX_TITLE_LINES,
    failed_download,
    lines_of,
    note_title,
    trimmed,
    unquoted,
    whole_text,
)
from captionplan.vision.features import open_hdf5
from captionplan.vision.ids import is_file_name, split_named
from captionplan.vision.importers.source import (
    BOXES,
    FEATURES,
    MAX_REGIONS,
    MAX_WIDTH,
    SIZE,
    BadRow,
    Detected,
    Entry,
    Guesses,
    Names,
    Source,
    check_shape,
    check_size,
    detected,
)

# HDF5, safetensors and NumPy files as named arrays, none of which is read before it is sliced.

SUFFIXES = (".safetensors", ".npy", ".npz")  # HDF5 is known by its content
MAX_UNPACKED = 8_000_000_000  # bytes of an .npz, which has to be read whole

Arrays = Mapping[str, Any]  # each has a `shape`, and gives a NumPy array for `[row]` or `[()]`


@contextmanager
def open_arrays(path: Path) -> Iterator[Arrays]:
    suffix = path.suffix.lower()
    opener = {".safetensors": _safetensors, ".npy": _npy, ".npz": _npz}.get(suffix, _hdf5)
    try:
        file, arrays = opener(path)
    except PermissionError:
        raise
    except (
        OSError,
        ValueError,
        EOFError,
        RuntimeError,
        SafetensorError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        if "allow_pickle" in str(error) or "Python objects" in str(error):
            raise InputError(
                f"{path} holds pickled objects, which are not read. Save plain arrays."
            ) from error
        raise InputError(
            f"{path} is cut short or damaged, so the download looks to have failed. Download it again."
        ) from error
    with file:
        yield arrays


def _hdf5(path: Path) -> tuple[Any, Arrays]:
    file = open_hdf5(path)
    if "format" in file.attrs and "offsets" in file:
        raise InputError(f"{path} is already a features file. Give it to `captionplan prepare`.")
    arrays: dict[str, _Stored] = {}

    def note(name: str, found: Any) -> None:
        if isinstance(found, h5py.Dataset):
            arrays[name] = _Stored(found.shape or (), lambda at: file[name][at])

    file.visititems(note)
    return file, arrays


def _safetensors(path: Path) -> tuple[Any, Arrays]:
    """Through torch, since NumPy has no bfloat16."""
    file = safe_open(path, "pt")

    def read(name: str, at: Any) -> np.ndarray:
        tensor = file.get_tensor(name) if at == () else file.get_slice(name)[at]
        return (tensor.float() if tensor.is_floating_point() else tensor).numpy()

    names = file.keys()
    return file, {
        name: _Stored(tuple(file.get_slice(name).get_shape()), partial(read, name)) for name in names
    }


def _npy(path: Path) -> tuple[Any, Arrays]:
    return nullcontext(), {"features": np.load(path, mmap_mode="r")}


def _npz(path: Path) -> tuple[Any, Arrays]:
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED:
            raise InputError(f"{path} unpacks to over {MAX_UNPACKED:,} bytes. Save it as .npy or HDF5.")
    with np.load(path) as file:
        return nullcontext(), dict(file)


@dataclass(frozen=True)
class _Stored:
    shape: tuple[int, ...]
    read: Callable[[Any], Any]

    def __getitem__(self, at: Any) -> np.ndarray:
        return np.asarray(self.read(at))


# One file of plain arrays: an array or a group for each image, or one stacked array with a list of ids.

IDS = re.compile(r"(?i)(?:(?:image|img|file|photo)_?)?(?:ids?|names?|keys|paths)|images|files")
_PARTS = (*FEATURES, *BOXES, *SIZE)


def read_arrays(path: Path, ids: Path | None, width_axis: str | None) -> Source:
    size = path.stat().st_size

    def entries() -> Iterator[Entry]:
        with open_arrays(path) as arrays:
            is_stacked = ids or any(name.lower() in FEATURES or IDS.fullmatch(name) for name in arrays)
            images = _stacked(path, arrays, ids) if is_stacked else _one_each(path, arrays)
            for image_id, parts, at in images:
                yield Entry(image_id, str(path), size // len(images), partial(_load, parts, at, width_axis))

    return Source(path, size, entries())


def _one_each(path: Path, arrays: Arrays) -> list[tuple[str, Arrays, Any]]:
    """Named `<id>`, or with their parts as `<id>/features`, `<id>.boxes` or `features/<id>`."""
    images: dict[str, dict[str, Any]] = defaultdict(dict)
    if stacks := [name for name in arrays if split_named(name)]:
        raise InputError(f"{path} has a stacked array for {some(stacks)}. Save each by itself, with --ids.")
    leaves = {name.rpartition("/")[2] for name in arrays}
    for name, array in arrays.items():
        head, _, tail = name.partition("/")
        if (found := re.fullmatch(r"(.+)[/.]([^/.]+)", name)) and found[2].lower() in _PARTS:
            images[found[1]][found[2]] = array
        elif tail and len(leaves) == 1 < len(arrays):  # `<id>/img_feat`
            images[name.rpartition("/")[0]]["features"] = array
        elif tail and head.lower() in _PARTS:
            images[tail][head] = array
        else:
            images[name]["features"] = array
    if not images:
        raise InputError(f"{path} holds no arrays. Is it the right file?")
    if len(images) == 1 and not any(map(str.isdigit, only := next(iter(images)))) and not is_file_name(only):
        raise InputError(f"{path} has one array, {only!r}. If it stacks many images, list them with --ids.")
    extras = {name for name in images if name.rpartition("/")[0] in images}  # such as an image's labels
    return [(image_id, parts, ()) for image_id, parts in images.items() if image_id not in extras]


def _stacked(path: Path, arrays: Arrays, listed: Path | None) -> list[tuple[str, Arrays, Any]]:
    lists = [name for name in arrays if IDS.fullmatch(name) and len(arrays[name].shape) == 1]
    own = max(lists, key=len, default=None)  # `image_ids` before `ids`, which may be a running number
    stacks = {name: array for name, array in arrays.items() if name != own and array.shape}
    names = [name for name in stacks if name.lower() in FEATURES] or [
        name for name in stacks if len(stacks[name].shape) > 1 and name.lower() not in BOXES
    ]
    if len(names) != 1:
        raise InputError(f"{path} has {some(list(arrays))}. Keep one stacked array, and call it `features`.")
    count = stacks[names[0]].shape[0]
    if listed:
        ids = _read_ids(listed, count)
    elif own:
        ids = [
            each.decode(errors="replace") if isinstance(each, bytes) else str(each)
            for each in arrays[own][()].tolist()
        ]
    else:
        raise InputError(
            f"{path} names no images. If it stacks {count:,} of them, list their ids with --ids. "
            f"If it holds one, give its folder, {path.parent}."
        )
    if len(ids) != count:
        raise InputError(f"{path} stacks {count:,} images, and {listed or own} has {len(ids):,} ids.")
    parts = {name: array for name, array in stacks.items() if name.lower() in (*BOXES, *SIZE)}
    if uneven := [name for name, array in parts.items() if array.shape[0] != count]:
        raise InputError(f"{path} stacks {count:,} images, and its `{uneven[0]}` has another number of rows.")
    parts["features"] = stacks[names[0]]
    return [(image_id, parts, row) for row, image_id in enumerate(ids)]


def _read_ids(path: Path, count: int) -> list[str]:
    """One a line or a JSON list, in order, or JSON from each id to its row."""
    text = whole_text(path)
    if re.match(r"\s*[{\[]", text):
        try:
            content = orjson.loads(text)
        except ValueError as error:
            raise InputError(f"{path} is not whole JSON: {error}.") from error
        if isinstance(content, dict) and set(map(str, content.values())) == set(
            map(str, range(len(content)))
        ):
            content = sorted(content, key=lambda key: int(content[key]))
        if not (isinstance(content, list) and all(type(each) in (str, int) for each in content)):
            raise InputError(f"{path} should be a list of ids, or give each id its row from 0.")
        return list(map(str, content))
    found = [(number, unquoted(line)) for number, raw in lines_of(path, text) if (line := trimmed(raw))]
    titles = found[: max(len(found) - count, 0)]
    if len(titles) <= MAX_TITLE_LINES and not any(_is_id(line) for _, line in titles):
        for number, line in titles:
            note_title(path, number, line)
        found = found[len(titles) :]
    rows = [re.split(r" *[,;\t] *", line) for _, line in found]
    if all(len(row) == 2 and row[0] == str(i) for i, row in enumerate(rows)):  # as pandas writes it
        return [unquoted(row[1]) for row in rows]
    if all(len(row) > 1 for row in rows) and rows:
        raise InputError(f"{path} has several columns. Keep only the ids, one a line.")
    if len(found) > 1 and _is_id(found[1][1]) and not _is_id(found[0][1]):
        return [line for _, line in found[1:]]  # a header must not make up for a missing id
    return [line for _, line in found]


def _is_id(line: str) -> bool:
    return is_file_name(line) or (" " not in line and any(map(str.isdigit, line)))


def _load(parts: Arrays, at: Any, width_axis: str | None) -> Detected:
    arrays = {}
    for name, stored in parts.items():
        check_size(stored.shape if at == () else stored.shape[1:])
        try:
            arrays[name] = np.asarray(stored[at])
        except (OSError, KeyError) as error:
            raise BadRow(f"its {name} are damaged") from error
        if arrays[name].dtype.kind not in "fiu":
            raise BadRow(f"its {name} are not numbers")
    return detected(arrays, width_axis)


# A folder of `<id>.npz` or `.npy`. Boxes are inside, or in a `_box` folder beside it.

NUMPY_SUFFIXES = (".npz", ".npy")
BOX_FOLDERS = ("_box", "_box_relative")
COMPANIONS = (*BOX_FOLDERS, "_fc")  # `_fc` is the regions' mean, which is made again

_MAX_BYTES = MAX_REGIONS * MAX_WIDTH * 8 + 1000


def array_names(folder: Path) -> list[str]:
    return sorted(n for n in os.listdir(folder) if n.lower().endswith(NUMPY_SUFFIXES) and n[0] != ".")  # noqa: PTH208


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
        Entry(name[:-4], str(folder / name), size, partial(_load_file, folder / name, boxes, width_axis))
        for name, size in zip(names, sizes, strict=True)
    )
    return Source(folder, sum(sizes), entries)


def _has_boxes(path: Path) -> bool:
    with suppress(BadRow):
        return detected(_arrays(path), "last").boxes is not None
    return False


def _load_file(path: Path, boxes: Path | None, width_axis: str | None) -> Detected:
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


# Meshed-Memory's hdf5 (Cornia et al. 2020): `<id>_features`, `<id>_boxes` and `<id>_cls_prob`.

OBJECTS_KEPT = 5


def is_meshed_memory(path: Path) -> bool:
    """As opposed to one stacked array, which is called `image_features` or has a list of ids beside it."""
    with suppress(OSError, RuntimeError), open_hdf5(path) as file:
        is_stacked = any(key == "image_features" or IDS.fullmatch(key) for key in file)
        return not is_stacked and any(key.endswith("_features") for key in file)
    return False


def read_meshed_memory(path: Path, names: Names) -> Source:
    size = path.stat().st_size

    def entries() -> Iterator[Entry]:
        with open_hdf5(path) as file:
            ids = [key.removesuffix("_features") for key in file if key.endswith("_features")]
            for image_id in ids:
                yield Entry(
                    image_id, str(path), size // len(ids), partial(_load_meshed, file, image_id, names)
                )

    return Source(path, size, entries())


def _load_meshed(file: h5py.File, image_id: str, names: Names) -> Detected:
    features, boxes = _array(file, f"{image_id}_features"), _array(file, f"{image_id}_boxes")
    assert features is not None
    if not names.objects:
        if f"{image_id}_cls_prob" in file:
            names.note_unnamed(file.filename, "objects")
        return Detected(features, boxes)
    if (probabilities := _array(file, f"{image_id}_cls_prob")) is None:
        return Detected(features, boxes)
    if (background := probabilities.shape[1] - len(names.objects)) not in (0, 1):
        raise InputError(
            f"{file.filename} scores {probabilities.shape[1]:,} classes, and --objects has "
            f"{len(names.objects):,} names. Give the list that these features were made with."
        )
    if not np.isfinite(scores := probabilities[:, background:]).all():
        raise BadRow("its class probabilities hold NaN or infinity")
    best = np.argpartition(-scores, min(OBJECTS_KEPT, scores.shape[1]) - 1)[:, :OBJECTS_KEPT]
    best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)
    return Detected(features, boxes, objects=Guesses(best, np.take_along_axis(scores, best, 1)))


def _array(file: h5py.File, key: str) -> np.ndarray | None:
    try:
        if key not in file:
            return None
        stored = file[key]
        if not isinstance(stored, h5py.Dataset) or stored.dtype.kind not in "fiu":
            raise BadRow(f"{key} is not an array of numbers")
        check_shape(stored.shape or ())
        return stored[:]
    except (OSError, KeyError) as error:
        raise BadRow(f"{key} is damaged") from error
