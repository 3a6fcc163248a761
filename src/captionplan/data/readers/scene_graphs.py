"""The scene graphs that were published with SGAE: a folder with `<image id>.npy` for each image.

Each file is a pickled dict. Its `rela_matrix` has a row for each relation: the numbers of two regions, in
the order of the bottom-up features, and of a predicate. Its `obj_attr` has a row for each region.
"""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from captionplan.data.dataset import CaptionedImage
from captionplan.data.ragged import Ragged
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import track
from captionplan.vision.features import FeatureFile
from captionplan.vision.ids import IdIndex
from captionplan.vision.image import PREDICATES

MAX_BYTES, MAX_RELATIONS = 10_000_000, 10_000  # an image

_ARRAY_PARTS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("_codecs", "encode"),
}


class _ArraysOnly(pickle.Unpickler):
    """`np.load` would run whatever code the file names."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return super().find_class(module, name)


def read_scene_graphs(folder: Path, features: FeatureFile, images: Sequence[CaptionedImage]) -> Ragged:
    if not (files := sorted(folder.glob("[!.]*.npy"))):
        raise InputError(f"{folder} is not a folder of .npy files. Give SGAE's, such as coco_img_sg.")
    index, names = IdIndex([file.stem for file in files]), [features.ids[image.row] for image in images]
    found = list(map(index.find, names))
    if missing := [name for name, at in zip(names, found, strict=True) if at is None]:
        raise InputError(f"{folder} has no graph for {len(missing)} of the images: {some(missing)}.")
    counts = np.diff(features.offsets)
    graphs = [
        _relations(files[at], int(counts[image.row]))
        for image, at in zip(track(images, "Reading scene graphs", len(images)), found, strict=True)
        if at is not None
    ]
    return Ragged.from_lengths(np.concatenate(graphs), list(map(len, graphs)))


def _relations(path: Path, regions: int) -> np.ndarray:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, so it cannot be one image's graph.")
    try:
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            np.lib.format.read_array_header_1_0(file)
            graph = _ArraysOnly(file, encoding="latin1").load().item()  # Python 2 wrote them
        relations, objects = np.asarray(graph["rela_matrix"], float).reshape(-1, 3), len(graph["obj_attr"])
    except (pickle.UnpicklingError, EOFError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not an image's graph with rela_matrix and obj_attr ({error}). "
            "Give SGAE's coco_img_sg or coco_pred_sg, and not its sentence graphs."
        ) from error
    if objects != regions:
        raise InputError(
            f"{path} is of {objects} regions, but the features have {regions} for that image. "
            "Import the features that the graphs were made from."
        )
    if len(relations) > MAX_RELATIONS:
        raise InputError(f"{path} has over {MAX_RELATIONS:,} relations.")
    if not ((relations >= 0) & (relations < [regions, regions, PREDICATES]) & (relations % 1 == 0)).all():
        raise InputError(f"{path} has a region that its image lacks, or a predicate over {PREDICATES - 1}.")
    return relations.astype(np.int16)
