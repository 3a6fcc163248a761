"""features.h5: every image's regions end to end, found through offsets. See docs/formats.md."""

import hashlib
import io
import json
import mmap
import os
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import h5py
import numpy as np
from platformdirs import user_cache_path

from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say
from captionplan.runtime.storage import NO_LOCKS, Format, fingerprint, write_text, written_whole
from captionplan.vision.image import NO_LABEL, FeatureKind, ImageFeatures, RegionLabels
from captionplan.vision.tagger import Tagger

# Opening and writing HDF5 files on any file system, a full one included.

_HEAP = b"GCOL\x01\0\0\0"  # begins each of the blocks in which HDF5 keeps strings


def open_hdf5(path: Path, **options: Any) -> h5py.File:
    """To read. HDF5 refuses one process two handles that lock differently, so its default is tried first."""
    try:
        return h5py.File(path, **options)
    except OSError as error:
        if error.errno in NO_LOCKS or "unable to lock" in str(error):
            return h5py.File(path, locking=False, **options)
        raise


def check_heaps(path: Path) -> None:
    """Raise ValueError if a block of strings has zeros for an entry, on which HDF5 would loop for ever."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        end = 0
        while (start := content.find(_HEAP, end)) >= 0:
            at = start + 16
            end = max(at, min(len(content), start + int.from_bytes(content[start + 8 : at], "little")))
            while at + 16 <= end:
                number, size = struct.unpack_from("<H6xQ", content, at)
                if not (number or size):
                    raise ValueError("its strings are damaged")
                at += 16 + -(-size // 8) * 8 if number else size


class _Quiet(io.FileIO):
    """It keeps a failed write from HDF5, which cannot close a file after one, and crashes at exit."""

    fault: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        try:
            while rest and self.fault is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.fault = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.fault = self.fault or error
            return 0

    def check(self) -> None:
        if self.fault is not None:
            raise self.fault


@contextmanager
def written_hdf5(path: Path) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """The file, and a check to call between writes, which raises once the disk is full."""
    with written_whole(path) as temporary, _Quiet(temporary, "w+") as stream:
        try:
            with h5py.File(stream, "w") as file:
                yield file, stream.check
        finally:
            stream.check()


FORMAT = Format("features", 1)

PER_IMAGE = {"size": np.int32, "global_feature": np.float16}
PER_REGION = {
    "features": np.float16,
    "boxes": np.float32,
    "object_ids": np.int32,
    "object_scores": np.float16,
    "attribute_ids": np.int32,
    "attribute_scores": np.float16,
}
COLUMNS = PER_IMAGE | PER_REGION
PATCHES = "patches"  # which few jobs read. HDF5 checks each image's, and they are no part of the fingerprint

IMAGES_A_WRITE, BYTES_A_WRITE = 64, 2**25  # a fingerprint depends on these, so they belong to the format
ALWAYS_CHECKED, SLOW_TO_CHECK = 2**24, 2**30  # bytes
IMAGES_A_SAMPLE, VALUES_A_SAMPLE = 1000, 2**24
ROWS_A_CHUNK = 256


def as_stored(image: ImageFeatures) -> ImageFeatures:
    """The image at the precision of the file, so a photo and its stored copy get the same caption."""
    columns = {name: np.asarray(getattr(image, name), dtype) for name, dtype in COLUMNS.items()}
    return ImageFeatures(image.id, **columns, patches=image.patches)


def only_regions(image: ImageFeatures, regions: Sequence[int]) -> ImageFeatures:
    return replace(image, **{name: getattr(image, name)[list(regions)] for name in PER_REGION})


def with_regions(image: ImageFeatures, more: ImageFeatures) -> ImageFeatures:
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(image, name), getattr(more, name)]) for name in PER_REGION
    }
    return replace(image, **joined)


def write_features(path: Path, kind: FeatureKind, images: Iterable[ImageFeatures]) -> None:
    """Write `images` in one streaming pass."""
    ids: list[str] = []
    counts = [0]
    digest = hashlib.sha256()
    with written_hdf5(path) as (file, check_room):
        for block in _blocks(images):
            ids += [image.id for image in block]
            counts += [len(image.features) for image in block]
            for name in COLUMNS:
                join = np.stack if name in PER_IMAGE else np.concatenate
                rows = join([getattr(image, name) for image in block])
                digest.update(rows.tobytes())
                _append(file, name, rows)
                check_room()
            if block[0].patches is not None:
                _append_patches(file, np.stack([cast(np.ndarray, image.patches) for image in block]))
                check_room()
        description = json.dumps(asdict(kind))
        digest.update(json.dumps([description, ids, counts]).encode())
        file["ids"] = np.array(ids, dtype=h5py.string_dtype())
        file["offsets"] = np.cumsum(counts)
        file.attrs.update(FORMAT.stamp(), kind=description, fingerprint=digest.hexdigest()[:16])


def _blocks(images: Iterable[ImageFeatures]) -> Iterator[list[ImageFeatures]]:
    block: list[ImageFeatures] = []
    for image in map(as_stored, images):
        block.append(image)
        if len(block) == IMAGES_A_WRITE or sum(each.features.nbytes for each in block) > BYTES_A_WRITE:
            yield block
            block = []
    if block:
        yield block


def _fingerprint(file: h5py.File, ids: list[str], offsets: np.ndarray) -> str:
    """What `write_features` stored, if the file is as it was written."""
    digest, start, columns = hashlib.sha256(), 0, {name: file[name] for name in COLUMNS}
    a_region = columns["features"].shape[1] * columns["features"].dtype.itemsize
    for end in range(1, len(ids) + 1):
        is_full = end - start == IMAGES_A_WRITE or (offsets[end] - offsets[start]) * a_region > BYTES_A_WRITE
        if is_full or end == len(ids):
            for name, column in columns.items():
                digest.update(
                    column[start:end] if name in PER_IMAGE else column[offsets[start] : offsets[end]]
                )
            start = end
    digest.update(json.dumps([file.attrs["kind"], ids, np.diff(offsets, prepend=0).tolist()]).encode())
    return digest.hexdigest()[:16]


def open_columns(path: Path, group: str = "/") -> dict[str, h5py.Dataset]:
    # With no chunk cache HDF5 reads the rows asked for, not the whole chunk around them.
    stored = open_hdf5(path, rdcc_nbytes=0)[group]
    return {name: stored[name] for name in (*COLUMNS, PATCHES) if name in stored}


def _append(file: h5py.File, name: str, rows: np.ndarray) -> None:
    width = rows.shape[1]
    if name not in file:
        chunks = (ROWS_A_CHUNK, max(width, 1))  # HDF5 has no empty chunk, and a label column can be empty
        file.create_dataset(name, (0, width), rows.dtype, maxshape=(None, chunks[1]), chunks=chunks)
    column = file[name]
    start = len(column)
    column.resize(start + len(rows), axis=0)
    column[start:] = rows


def _append_patches(file: h5py.File, images: np.ndarray) -> None:
    if PATCHES not in file:
        one = images.shape[1:]
        file.create_dataset(
            PATCHES, (0, *one), np.int8, maxshape=(None, *one), chunks=(1, *one), fletcher32=True
        )
    file[PATCHES].resize(len(file[PATCHES]) + len(images), axis=0)
    file[PATCHES][-len(images) :] = images


class FeatureFile:
    """Reads one image at a time. It can be sent to loader workers: each process opens its own handle."""

    tagger: Tagger | None = None  # where labels are not the file's own

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise InputError(f"There is no features file at {path}. `extract` or `import` makes one.")
        try:
            self._read()
        except PermissionError as error:
            raise InputError(f"You have no permission to read {path}.") from error
        except (OSError, RuntimeError, LookupError, TypeError, ValueError) as error:
            if path.suffix.lower() not in (".h5", ".hdf5") and not h5py.is_hdf5(path):
                raise InputError(
                    f"{path} is not a features.h5. `captionplan import` makes one from it."
                ) from error
            raise InputError(
                f"{path} is not a whole HDF5 file. Copy it again, or make it with `extract` or `import`."
            ) from error
        self._opened: tuple[int, dict[str, h5py.Dataset]] | None = None

    def _read(self) -> None:
        """HDF5 reads damage as numbers. So a large file is read through once, and again if it is touched."""
        path, stat = self.path, self.path.stat()
        state = [stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        mark = user_cache_path("captionplan") / "checked-features" / fingerprint(state)
        is_checked = os.access(mark, os.F_OK)
        with open_hdf5(path) as file:
            if not is_checked:
                if stat.st_size > SLOW_TO_CHECK:
                    say(f"Checking {path}. That happens once.")
                check_heaps(path)
            FORMAT.check(dict(file.attrs), path, "`captionplan import` converts other tools' features.")
            self.kind = FeatureKind(**json.loads(file.attrs["kind"]))
            self.fingerprint: str = file.attrs["fingerprint"]
            self.ids: list[str] = file["ids"].asstr()[:].tolist()
            self.offsets: np.ndarray = file["offsets"][:]
            self.has_patches: bool = PATCHES in file
            if not is_checked and _fingerprint(file, self.ids, self.offsets) != self.fingerprint:
                raise InputError(
                    f"{path} is damaged: it is not as it was written. Copy it again, or make it with "
                    "`extract` or `import`."
                )
        if not is_checked and stat.st_size > ALWAYS_CHECKED:
            with suppress(OSError):  # a cache that cannot be written costs only time
                write_text(mark, "")

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, row: int) -> ImageFeatures:
        whole = {name: self.column(name)[row] for name in PER_IMAGE}
        return ImageFeatures(self.ids[row], **whole, **self._regions(row, PER_REGION))

    def patches(self, row: int) -> np.ndarray | None:
        try:
            return self.column(PATCHES)[row] if self.has_patches else None
        except OSError as error:
            raise InputError(f"{self.path} is damaged. Copy it again, or make it with `extract`.") from error

    def labels(self, row: int) -> RegionLabels:
        return RegionLabels(**self._regions(row, ("boxes", "object_ids", "object_scores")))

    def vectors(self, row: int) -> np.ndarray:
        return self.column("features")[self.span(row)]

    def span(self, row: int) -> slice:
        return slice(int(self.offsets[row]), int(self.offsets[row + 1]))

    def sample(self, rows: Sequence[int]) -> list[ImageFeatures]:
        """Evenly spaced images among `rows`, few enough to hold in memory."""
        fit = VALUES_A_SAMPLE * len(self) // (int(self.offsets[-1]) * self.kind.width)
        return [self[row] for row in rows[:: -(-len(rows) // min(IMAGES_A_SAMPLE, max(fit, 1)))]]

    @cached_property
    def top_label_counts(self) -> dict[str, int]:
        """How many regions have each object as their best label, the commonest first."""
        if not self.kind.labelled:
            return {}
        best = self.column("object_ids")[:, 0]
        counts: Counter[str] = Counter()
        for label, count in enumerate(np.bincount(best[best >= 0]).tolist()):
            counts[self.kind.object_name(label)] += count
        return dict((+counts).most_common())

    def column(self, name: str) -> h5py.Dataset:
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = os.getpid(), self._open()
        return self._opened[1][name]

    def _open(self) -> dict[str, h5py.Dataset]:
        return open_columns(self.path)

    def _regions(self, row: int, names: Iterable[str]) -> dict[str, np.ndarray]:
        return {name: self.column(name)[self.span(row)] for name in names}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": None}


class RenumberedFeatures(FeatureFile):
    """Features whose labels are numbered by `kind`'s lists, which have all of the file's own."""

    def __init__(self, path: Path, kind: FeatureKind) -> None:
        super().__init__(path)
        self._numbers = {
            "object_ids": _places(self.kind.objects, kind.objects),
            "attribute_ids": _places(self.kind.attributes, kind.attributes),
        }
        self.kind = kind

    def _regions(self, row: int, names: Iterable[str]) -> dict[str, np.ndarray]:
        stored = super()._regions(row, names)
        return stored | {name: new[stored[name]] for name, new in self._numbers.items() if name in stored}


def _places(names: Sequence[str], among: Sequence[str]) -> np.ndarray:
    """It ends with NO_LABEL, which is -1 and so finds itself."""
    place = {name: i for i, name in enumerate(among)}
    return np.array([*(place[name] for name in names), NO_LABEL], np.int32)
