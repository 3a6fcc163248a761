"""The images that `caption`, `gallery` and `judge` are pointed at: photos, or part of a dataset."""

import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeVar

from captionplan.data.dataset import Dataset, check_split
from captionplan.inference.model import Model
from captionplan.models.captions import Picture
from captionplan.runtime.errors import InputError, some
from captionplan.vision.ids import IdIndex
from captionplan.vision.image import FeatureKind
from captionplan.vision.photos import find_photos, gather_photos

T = TypeVar("T")


@dataclass(frozen=True)
class Photos:
    photos: Mapping[str, Path]
    kind = None  # of their features, which each model makes for itself

    @classmethod
    def at(cls, paths: Sequence[Path]) -> Self:
        return cls(gather_photos(paths))

    @property
    def ids(self) -> Sequence[str | int]:
        return list(self.photos)

    def __len__(self) -> int:
        return len(self.photos)

    @property
    def namings(self) -> list[list[str]]:
        return [list(self.photos)]

    def only(self, ids: Collection[str | int]) -> Self:
        return replace(self, photos={name: path for name, path in self.photos.items() if name in ids})

    def first(self, count: int) -> Self:
        return replace(self, photos=dict(list(self.photos.items())[:count]))

    def sample(self, count: int, seed: int) -> Self:
        return replace(self, photos=dict(_sample(list(self.photos.items()), count, seed)))

    def pictures(self, model: Model) -> list[Picture]:
        return list(model.read(self.photos))


@dataclass(frozen=True)
class Stored:
    dataset: Dataset
    images: list[int]
    photos: Mapping[int, Path] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Path, ids: Sequence[str] = (), split: str = "val", photos: Path | None = None) -> Self:
        """The images with those `ids`, or else the whole `split`. `photos` is the folder that has them."""
        dataset = Dataset.load(data)
        images = dataset.find(ids) if ids else dataset.split(check_split(split))
        return cls(dataset, images, _photos_of(dataset, images, photos) if photos else {})

    @property
    def ids(self) -> Sequence[str | int]:
        return [self.dataset.images[image].id for image in self.images]

    @property
    def namings(self) -> list[list[str]]:
        """The images' ids, and those that their features have."""
        stored = self.dataset.features.ids
        return [list(map(str, self.ids)), [stored[self.dataset.images[image].row] for image in self.images]]

    def only(self, ids: Collection[str | int]) -> Self:
        return replace(self, images=[image for image in self.images if self.dataset.images[image].id in ids])

    @property
    def kind(self) -> FeatureKind:
        return self.dataset.features.kind

    def __len__(self) -> int:
        return len(self.images)

    def sample(self, count: int, seed: int) -> Self:
        return replace(self, images=_sample(self.images, count, seed))

    def pictures(self, model: Model) -> list[Picture]:
        found = model.stored(self.dataset, self.images)
        return [
            replace(picture, photo=self.photos.get(i)) for i, picture in zip(self.images, found, strict=True)
        ]


Subjects = Photos | Stored


def _sample(things: list[T], count: int, seed: int) -> list[T]:
    return random.Random(seed).sample(things, min(count, len(things)))


def _photos_of(dataset: Dataset, images: list[int], folder: Path) -> dict[int, Path]:
    found = find_photos(folder)
    index, paths = IdIndex(list(found)), list(found.values())
    names = {image: dataset.features.ids[dataset.images[image].row] for image in images}
    rows = {image: index.find(name) for image, name in names.items()}
    if missing := [names[image] for image, row in rows.items() if row is None]:
        raise InputError(
            f"{folder} has no photo for {some(missing)}. Give the folder of this dataset's photos."
        )
    return {image: paths[row] for image, row in rows.items() if row is not None}
