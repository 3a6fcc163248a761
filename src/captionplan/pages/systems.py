"""What `gallery` and `judge` set side by side: runs, and other systems' results files."""

import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from captionplan.data.readers.captions import read_rows
from captionplan.data.readers.columns import Fields
from captionplan.inference.model import Model, Prediction
from captionplan.inference.subjects import Photos, Subjects
from captionplan.models.captions import Caption, Picture
from captionplan.models.drawing import Panel
from captionplan.models.request import UNSTEERED, Request
from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say
from captionplan.text.files import is_workbook
from captionplan.vision.ids import match
from captionplan.vision.image import FeatureKind, ImageFeatures

MODEL_SUFFIXES = (".ckpt", ".safetensors", ".pt", ".pth")
NO_FEATURES = FeatureKind({"name": "nothing"}, 0, 0, [], [])


class Results:
    """A results file, which answers as a `Model` does."""

    options: frozenset[str] = frozenset()

    def __init__(self, path: Path, subjects: Subjects, fields: Fields) -> None:
        self.name, self.kind = str(path), subjects.kind or NO_FEATURES
        if not (rows := list(read_rows(path, True, fields))):
            raise InputError(f'{path} has no captions. Write [{{"image_id": 1, "caption": "a dog"}}, ...].')
        ids, self.captions = subjects.ids, dict[str | int, str]()
        for row, at in zip(rows, match([[str(row.image) for row in rows]], subjects.namings), strict=True):
            if at is not None and ids[at] in self.captions:
                raise InputError(f"{path} has more than one caption for the id {row.image}. Keep one.")
            if at is not None:
                self.captions[ids[at]] = row.caption
        if not self.captions:
            raise InputError(
                f"{path} has a caption for none of these images. Its ids look like {rows[0].image}, and "
                f"theirs like {ids[0]}.{'' if isinstance(subjects, Photos) else ' Check --split.'}"
            )

    def check(self, request: Request) -> None:
        if request.options:
            raise InputError(f"{self.name} is a results file, so its captions cannot be steered.")

    def predict(self, pictures: Iterable[Picture], request: Request = UNSTEERED) -> list[Prediction]:
        return [Prediction(own, [Caption(own.id, self.captions[own.id])]) for own in pictures]

    def draw(self, picture: Picture, caption: Caption, request: Request = UNSTEERED) -> Panel:
        return Panel(self.name, [(caption.caption, None)])


System = Model | Results


def open_systems(paths: Sequence[Path], subjects: Subjects, fields: Fields) -> tuple[list[System], Subjects]:
    """With the images that every results file has a caption for."""
    systems = [
        Results(path, subjects, fields) if path.is_file() and not _is_model(path) else Model(path)
        for path in paths
    ]
    fields.check_found()
    for results in (system for system in systems if isinstance(system, Results)):
        before, subjects = len(subjects), subjects.only(results.captions)
        if not len(subjects):
            raise InputError("The results files have no image in common.")
        if len(subjects) < before:
            say(f"{results.name} has no caption for {before - len(subjects)} images, which are left out.")
    return systems, subjects


def _is_model(file: Path) -> bool:
    """A checkpoint under any other name is a zip file, as a workbook is."""
    return file.suffix.lower() in MODEL_SUFFIXES or (zipfile.is_zipfile(file) and not is_workbook(file))


def predict_with_each(
    systems: Sequence[System], subjects: Subjects, requests: Sequence[Request]
) -> list[list[Prediction]]:
    """For each image that all could describe, what each made of it. Like models share a detection."""
    shared, made = _pictures(systems[0], subjects), []
    for system, request in zip(systems, requests, strict=True):
        pictures = shared if _see_alike(system, systems[0]) else _pictures(system, subjects)
        made.append({described.picture.id: described for described in system.predict(pictures, request)})
    return [[each[image] for each in made] for image in made[0] if all(image in each for each in made)]


def _see_alike(system: System, first: System) -> bool:
    if isinstance(system, Results) or isinstance(first, Results):
        return isinstance(system, Results)
    return system.kind == first.kind and system.method.checkpoint.labels_alike(first.method.checkpoint)


def _pictures(system: System, subjects: Subjects) -> list[Picture]:
    if isinstance(system, Model):
        return subjects.pictures(system)
    if isinstance(subjects, Photos):
        nothing = [np.zeros((0, 4))] * 8
        return [Picture(name, ImageFeatures(name, *nothing), path) for name, path in subjects.photos.items()]
    dataset = subjects.dataset
    return [
        Picture(dataset.images[i].id, dataset.stored(i), subjects.photos.get(i), dataset.images[i].references)
        for i in subjects.images
    ]
