"""features.h5: every image's regions end to end, found through offsets. See docs/formats.md."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from captionplan.data.image import FeatureKind, ImageFeatures, RegionLabels
from captionplan.data.storage import Format, written_whole
from captionplan.errors import InputError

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

IMAGES_A_WRITE = 64
ROWS_A_CHUNK = 256


def as_stored(image: ImageFeatures) -> ImageFeatures:
    """The image at the precision of the file, so a photo and its stored copy get the same caption."""
    columns = {name: np.asarray(getattr(image, name), dtype) for name, dtype in COLUMNS.items()}
    return ImageFeatures(image.id, **columns)


def write_features(path: Path, kind: FeatureKind, images: Iterable[ImageFeatures]) -> None:
    """Write `images` in one streaming pass."""
    ids: list[str] = []
    counts = [0]
    digest = hashlib.sha256()
    stream = map(as_stored, images)
    with written_whole(path) as temporary, h5py.File(temporary, "w") as file:
        while block := list(islice(stream, IMAGES_A_WRITE)):
            ids += [image.id for image in block]
            counts += [len(image.features) for image in block]
            for name in COLUMNS:
                join = np.stack if name in PER_IMAGE else np.concatenate
                rows = join([getattr(image, name) for image in block])
                digest.update(rows.tobytes())
                _append(file, name, rows)
        description = json.dumps(asdict(kind))
        digest.update(json.dumps([description, ids, counts]).encode())
        file["ids"] = np.array(ids, dtype=h5py.string_dtype())
        file["offsets"] = np.cumsum(counts)
        file.attrs.update(FORMAT.stamp(), kind=description, fingerprint=digest.hexdigest()[:16])


def _append(file: h5py.File, name: str, rows: np.ndarray) -> None:
    width = rows.shape[1]
    if name not in file:
        chunks = (ROWS_A_CHUNK, max(width, 1))  # HDF5 has no empty chunk, and a label column can be empty
        file.create_dataset(name, (0, width), rows.dtype, maxshape=(None, chunks[1]), chunks=chunks)
    column = file[name]
    start = len(column)
    column.resize(start + len(rows), axis=0)
    column[start:] = rows


class FeatureFile:
    """Reads one image at a time. It can be sent to loader workers: each process opens its own handle."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise InputError(f"There is no features file at {path}. `captionplan extract` makes one.")
        try:
            with h5py.File(path) as file:
                FORMAT.check(dict(file.attrs), path)
                self.kind = FeatureKind(**json.loads(file.attrs["kind"]))
                self.fingerprint: str = file.attrs["fingerprint"]
                self.ids: list[str] = file["ids"].asstr()[:].tolist()
                self.offsets: np.ndarray = file["offsets"][:]
        except OSError as error:
            raise InputError(
                f"{path} is not a whole HDF5 file. Copy it again, or make it with `captionplan extract`."
            ) from error
        self._opened: tuple[int, dict[str, h5py.Dataset]] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, row: int) -> ImageFeatures:
        whole = {name: self.column(name)[row] for name in PER_IMAGE}
        return ImageFeatures(self.ids[row], **whole, **self._regions(row, PER_REGION))

    def labels(self, row: int) -> RegionLabels:
        return RegionLabels(**self._regions(row, ("boxes", "object_ids", "object_scores")))

    @cached_property
    def top_label_counts(self) -> dict[str, int]:
        """How many regions have each object as their best label, the commonest first."""
        if not self.kind.labelled:
            return {}
        best = self.column("object_ids")[:, 0]
        counts = np.bincount(best[best >= 0])
        return {self.kind.objects[i]: int(counts[i]) for i in np.argsort(-counts, kind="stable") if counts[i]}

    def column(self, name: str) -> h5py.Dataset:
        if self._opened is None or self._opened[0] != os.getpid():
            # With no chunk cache HDF5 reads the rows asked for, not the whole chunk around them.
            file = h5py.File(self.path, rdcc_nbytes=0)
            self._opened = os.getpid(), {column: file[column] for column in COLUMNS}
        return self._opened[1][name]

    def _regions(self, row: int, names: Iterable[str]) -> dict[str, np.ndarray]:
        span = slice(int(self.offsets[row]), int(self.offsets[row + 1]))
        return {name: self.column(name)[span] for name in names}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": None}
