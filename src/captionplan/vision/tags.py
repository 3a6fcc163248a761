"""A dataset's tags file: its tagger, and the labels that it gave. See docs/formats.md."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np

from captionplan.runtime.errors import InputError
from captionplan.runtime.storage import Format
from captionplan.vision.features import (
    ROWS_A_CHUNK,
    FeatureFile,
    check_heaps,
    open_columns,
    open_hdf5,
    written_hdf5,
)
from captionplan.vision.image import NO_LABEL, ImageFeatures
from captionplan.vision.tagger import Tagger

FORMAT = Format("tags", 1)


def write_tags(
    path: Path, features: FeatureFile, tagger: Tagger, labels: Iterable[tuple[int, dict[str, np.ndarray]]]
) -> None:
    """`labels` gives rows of `features` with their columns. Rows that it leaves out take no space."""
    regions = int(features.offsets[-1])
    with written_hdf5(path) as (file, check_room):
        file.attrs.update(FORMAT.stamp(), names=json.dumps([tagger.objects, tagger.attributes]))
        file.create_group("weights").update(tagger.weights)
        group, stored = file.create_group("labels"), {}
        for row, columns in labels:
            for name, values in columns.items():
                if name not in stored:
                    stored[name] = group.create_dataset(
                        name,
                        (regions, values.shape[1]),
                        values.dtype,
                        chunks=(min(ROWS_A_CHUNK, regions), values.shape[1]),
                        fillvalue=NO_LABEL if name.endswith("ids") else 0,
                    )
                stored[name][features.span(row)] = values
                check_room()
        file.attrs["checksum"] = _checksum(file)


def _checksum(file: h5py.File) -> str:
    digest = hashlib.sha256(file.attrs["names"].encode())
    for group in ("weights", "labels"):
        for _, array in sorted(file[group].items()):
            digest.update(array[:].tobytes())
    return digest.hexdigest()[:16]


class TaggedFeatures(FeatureFile):
    """Features under the labels of a tags file, whose rows are numbered alike."""

    def __init__(self, path: Path, tags: Path) -> None:
        super().__init__(path)
        self.tags = tags
        try:
            check_heaps(tags)
            with open_hdf5(tags) as file:
                FORMAT.check(dict(file.attrs), tags)
                objects, attributes = json.loads(file.attrs["names"])
                weights = {name: array[:] for name, array in file["weights"].items()}
                found = _checksum(file)
                if file.attrs.get("checksum", found) != found:
                    raise ValueError("it is not as it was written")
        except (OSError, RuntimeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{tags} is missing or damaged. Delete it, and run `captionplan prepare` again."
            ) from error
        self.tagger = Tagger(self.kind, objects, attributes, weights)
        self.kind = self.tagger.gives

    def _open(self) -> dict[str, h5py.Dataset]:
        return super()._open() | open_columns(self.tags, "labels")


class RetaggedFeatures(FeatureFile):
    """Features that a checkpoint's own tagger labels as they are read."""

    tagger: Tagger

    def __init__(self, path: Path, tagger: Tagger) -> None:
        super().__init__(path)
        self.tagger, self.kind = tagger, tagger.gives

    def __getitem__(self, row: int) -> ImageFeatures:
        return self.tagger.label(super().__getitem__(row))
