"""From the paths that a user gives to a reader for each."""

import glob
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import h5py
import yaml

from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import say
from captionplan.text.files import MAX_LINE, MAX_TITLE_LINES, check_download, failed_download, streamed_lines
from captionplan.vision.features import open_hdf5
from captionplan.vision.importers import arrays
from captionplan.vision.importers.arrays import is_meshed_memory, read_arrays, read_meshed_memory
from captionplan.vision.importers.oscar import read_oscar
from captionplan.vision.importers.source import Names, Source
from captionplan.vision.importers.tsv import MAX_ROW, read_bottom_up, read_lxmert

FORMATS = "a bottom-up, LXMERT, Oscar or VinVL TSV, a folder of .npz or .npy files, HDF5 or safetensors"

# What follows the id in a row of each kind of TSV.
_ROWS = {
    "bottom-up": r"(?:[\d.]+\t){3}[\w+/]",
    "lxmert": r"(?:[\d.]+\t){2}[\d+/]*[a-zA-Z]",
    "vinvl": r"\d+\t[\d+/]*[a-zA-Z]",
    "oscar": r'"?\{\s*"+(?:num_boxes|features)"',
    "labels": r'"?(?:\[.*"(?:class|rect)"|\{.*"objects")',
    "sizes": r'"?\[?\{\s*"+(?:height|width)"',
}
_IN_A_FOLDER = re.compile(r"(?i)[^.].*\.(?:tsv(?:\.\d+)?|h5|hdf5)")
_BESIDE = {"labels": ("label", "labels", "predictions"), "sizes": ("hw",)}
_YAML_KEYS = ("feature", "label", "hw")


def open_sources(
    paths: Sequence[Path], names: Names, ids: Path | None = None, width_axis: str | None = None
) -> list[Source]:
    found: dict[Path, tuple[Path, str]] = {}
    for given in paths:
        for path, kind in _expand(given):
            found.setdefault(path.resolve(), (path, kind))
    if ids and [kind for _, kind in found.values()] not in (["arrays"], ["meshed-memory"]):
        raise InputError("--ids lists the images of one stacked array. Give that file alone.")
    sources = []
    for path, kind in found.values():
        if kind == "folder":
            sources.append(arrays.read_folder(path, arrays.array_names(path), width_axis))
        elif kind == "meshed-memory" and not ids:
            sources.append(read_meshed_memory(path, names))
        elif kind in ("arrays", "meshed-memory"):
            sources.append(read_arrays(path, ids, width_axis))
        elif kind == "bottom-up":
            sources.append(read_bottom_up(path))
        elif kind == "lxmert":
            sources.append(read_lxmert(path, names))
        elif kind in ("oscar", "vinvl"):
            labels, sizes = (_companions(path, wanted, list(found.values())) for wanted in _BESIDE)
            sources.append(read_oscar(path, 2 if kind == "oscar" else 3, labels, sizes, names))
    for stem in dict.fromkeys(p.with_suffix("") if p.suffix[1:].isdigit() else p for p, _ in found.values()):
        shards = _shards(stem)
        if others := [shard.name for shard in shards if shard.resolve() not in found]:
            say(f"{stem} has other shards, which were not given: {some(others)}.")
        elif shards and int(shards[-1].suffix[1:]) >= len(shards) + stem.exists():
            say(f"{stem} seems to lack a shard. There are only {some([s.name for s in shards])}.")
    if not sources:
        raise InputError(f"There are no region features in {paths[0]}. Give {FORMATS}.")
    return sources


def _expand(path: Path) -> Iterator[tuple[Path, str]]:
    if path.is_dir():
        yield from _in_folder(path)
    elif not path.exists():
        if not (shards := _shards(path)):
            raise InputError(f"There is no file or folder {path}. Check the path.")
        yield from (pair for shard in shards for pair in _expand(shard))
    elif path.suffix.lower() in arrays.SUFFIXES:
        if fault := failed_download(path):
            raise InputError(f"{path} {fault}. Download it again.")
        yield path, "arrays"
    elif path.suffix.lower() in (".yaml", ".yml"):
        yield from (pair for named in _named_by(path) for pair in _file(named))
    elif path.suffix != ".lineidx":
        yield from _file(path)


def _file(path: Path) -> Iterator[tuple[Path, str]]:
    check_download(path)
    if (kind := _kind(path)) is None:
        hint = " If it was downloaded, the download looks to have failed." if "h" in path.suffix else ""
        raise InputError(f"{path} is not {FORMATS}.{hint}")
    yield path, kind


def _in_folder(folder: Path) -> Iterator[tuple[Path, str]]:
    if folder.name.endswith(arrays.COMPANIONS):
        return
    if arrays.array_names(folder):
        yield folder, "folder"
        return
    for path in sorted(folder.iterdir(), key=_in_order):
        if path.is_dir() and path.name.endswith("_att"):
            yield from _in_folder(path)
        elif path.is_file() and _IN_A_FOLDER.fullmatch(path.name) and not _is_imported(path):
            check_download(path)
            if kind := _kind(path):
                yield path, kind
            else:
                say(f"{path} holds no features, and is left out.")


def _is_imported(path: Path) -> bool:
    """An earlier import may have been written into the folder."""
    try:
        with open_hdf5(path) as file:
            return "format" in file.attrs
    except OSError:
        return False


def _kind(path: Path) -> str | None:
    if h5py.is_hdf5(path):
        return "meshed-memory" if is_meshed_memory(path) else "arrays"
    if path.suffix.lower() == ".safetensors":
        return "arrays"
    if path.suffix.lower() in (".h5", ".hdf5"):
        return None
    filled = (line[:MAX_LINE] for _, line in streamed_lines(path, MAX_ROW) if not line.isspace())
    cells = [line.partition("\t")[2] for line in islice(filled, MAX_TITLE_LINES + 1)]
    for kind, pattern in _ROWS.items():
        if any(re.match(pattern, rest) for rest in cells):
            return kind
    return "labels" if cells and cells[-1].strip() == "[]" else None


def _companions(features: Path, wanted: str, given: list[tuple[Path, str]]) -> list[Path]:
    """The label or size file that is named like the features, unless only others were given."""
    offered = [path for path, kind in given if kind == wanted]
    for word in _BESIDE[wanted]:
        beside = features.with_name(re.sub("features?", word, features.name))
        if beside != features and beside.is_file() and (not offered or any(map(beside.samefile, offered))):
            check_download(beside)
            if _kind(beside) == wanted:
                return [beside]
    return offered


def _named_by(path: Path) -> list[Path]:
    check_download(path)
    try:
        content = yaml.safe_load(path.read_bytes()) if path.stat().st_size <= MAX_LINE else None
    except (yaml.YAMLError, RecursionError):
        content = None
    if not (isinstance(content, dict) and isinstance(content.get("feature"), str)):
        raise InputError(f"{path} is not one of Oscar's YAML files, which name a `feature` file.")
    named = {key: path.parent / content[key] for key in _YAML_KEYS if isinstance(content.get(key), str)}
    return [file for key, file in named.items() if key != "hw" or file.exists()]


def _shards(path: Path) -> list[Path]:
    found = path.parent.glob(f"{glob.escape(path.name)}.[0-9]*")
    return sorted((shard for shard in found if shard.suffix[1:].isdigit()), key=_in_order)


def _in_order(path: Path) -> tuple[str, int]:
    return (path.stem, int(path.suffix[1:])) if path.suffix[1:].isdigit() else (path.name, -1)
