"""Meshed-Memory's hdf5 (Cornia et al. 2020): `<id>_features`, `<id>_boxes` and `<id>_cls_prob`."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from captionplan.data.hdf5 import open_hdf5
from captionplan.errors import InputError
from captionplan.ingest.features.arrays import IDS
from captionplan.ingest.features.names import Names
from captionplan.ingest.features.source import BadRow, Detected, Entry, Guesses, Source, check_shape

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
                yield Entry(image_id, str(path), size // len(ids), partial(_load, file, image_id, names))

    return Source(path, size, entries())


def _load(file: h5py.File, image_id: str, names: Names) -> Detected:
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
