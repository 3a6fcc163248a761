"""Finding what the metrics need to know of each image: its features, its objects, its photo."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from captionplan.data.readers.boxes import FORMS, Boxed, read_boxes
from captionplan.data.readers.objects import Annotated, read_objects
from captionplan.metrics.match import Match
from captionplan.metrics.metric import Metric, ScoredImage
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.storage import fingerprint
from captionplan.vision.ids import match, namings

if TYPE_CHECKING:  # h5py is slow to import
    from captionplan.data.dataset import Dataset

T = TypeVar("T")


@dataclass(frozen=True)
class Sources:
    """The files that a user gave. Each is read once, and only if a metric needs it."""

    objects: Path | None = None
    photos: Path | None = None
    boxes: Path | None = None
    option: str = "--{}"  # how a user gives one, for messages

    def supply(self, metrics: Sequence[Metric], images: Sequence[ScoredImage]) -> list[ScoredImage]:
        """The images, with all that the metrics need."""
        supplied = list(images)
        for metric in metrics:
            needs, first = set(metric.needs), supplied[0]
            if isinstance(metric, Match) and metric.reads_stored(first.feature_kind):
                needs.remove("photos")
            if "references" in needs and not all(image.references for image in images):
                raise InputError(f"{metric.name} needs references for every image.")
            if "features" in needs and first.file is None:
                raise InputError(f"{metric.name} needs features. Give a dataset folder as the references.")
            if "objects" in needs and first.objects is None:
                supplied = self._with_objects(metric, supplied)
            if "photos" in needs and first.photo is None:
                supplied = self._with_photos(metric, supplied)
            if "boxes" in needs and first.boxes is None:
                supplied = self._with_boxes(metric, supplied)
        return supplied

    def _with_boxes(self, metric: Metric, images: list[ScoredImage]) -> list[ScoredImage]:
        """An image that the file lacks has nothing to point at."""
        if self.boxes is None:
            raise InputError(
                f"{metric.name} needs each image's boxes, as {self.option.format('boxes')}. {FORMS}"
            )
        boxed = read_boxes(self.boxes)
        rows = match(namings(images), namings(boxed))
        if set(rows) == {None}:
            raise InputError(f"{self.boxes} has none of the images. Its own are named like {boxed[0].id}.")
        if self.photos and images[0].photo is None:
            images = self._with_photos(metric, images)
        supplied = []
        for image, row in zip(images, rows, strict=True):
            own = Boxed("") if row is None else boxed[row]
            size = _size(image) or own.size
            supplied.append(replace(image, size=size, boxes=own.as_fractions(size, self.boxes)))
        return supplied

    def _with_objects(self, metric: Metric, images: list[ScoredImage]) -> list[ScoredImage]:
        if self.objects is None:
            raise InputError(
                f"{metric.name} needs each image's objects. Give {self.option.format('objects')}: "
                "COCO's instances file, or a table of image ids and class names."
            )
        annotated = _annotated(self.objects, self.objects.exists() and self.objects.stat().st_mtime_ns)
        remedy = "An image with no objects needs a row with an empty cell."
        found = _joined(images, annotated.namings, annotated.classes, self.objects, remedy)
        return [replace(image, objects=own) for image, own in zip(images, found, strict=True)]

    def _with_photos(self, metric: Metric, images: list[ScoredImage]) -> list[ScoredImage]:
        if self.photos is None:
            unless = ", unless the dataset has SigLIP 2's features" if isinstance(metric, Match) else ""
            raise InputError(
                f"{metric.name} needs the photos{unless}. Give {self.option.format('photos')}: their folder."
            )
        photos = self._photo_files
        found = _joined(images, [list(photos)], list(photos.values()), self.photos, "Is it the right folder?")
        return [replace(image, photo=own) for image, own in zip(images, found, strict=True)]

    @cached_property
    def _photo_files(self) -> Mapping[str, Path]:
        from captionplan.vision.photos import find_photos  # Pillow waits until it is needed

        assert self.photos is not None
        return find_photos(self.photos)


NO_SOURCES = Sources()


def images_of(dataset: "Dataset", images: Sequence[int]) -> list[ScoredImage]:
    file, chosen = dataset.features, [dataset.images[i] for i in images]
    return [ScoredImage(i.id, i.references, alias=file.ids[i.row], file=file, row=i.row) for i in chosen]


def objects_fingerprint(images: Sequence[ScoredImage]) -> str | None:
    """Of the images' classes, so that the file's place, its format and its other images do not count."""
    if not images or images[0].objects is None:
        return None
    return fingerprint([sorted(image.objects or ()) for image in images])


@lru_cache(maxsize=2)  # a study asks for each stage of each row
def _annotated(path: Path, modified: int) -> Annotated:
    return read_objects(path)


def _size(image: ScoredImage) -> tuple[float, float] | None:
    if image.file is not None and (stored := image.file.column("size")[image.row]).all():
        return tuple(stored.tolist())
    if image.photo is None:
        return image.size
    from captionplan.vision.photos import full_size, read_photo

    return full_size(read_photo(image.photo))


def _joined(
    images: Sequence[ScoredImage], theirs: list[list[str]], values: Sequence[T], source: Path, remedy: str
) -> list[T]:
    rows = match(namings(images), theirs)
    if missing := [image.id for image, row in zip(images, rows, strict=True) if row is None]:
        raise InputError(
            f"{source} lacks {len(missing)} of the {len(images)} images: {some(missing)}. "
            f"Its own are named like {theirs[0][0]}. {remedy}"
        )
    return [values[row] for row in rows if row is not None]
