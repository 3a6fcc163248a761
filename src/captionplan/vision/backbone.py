"""A backbone turns photos into regions: the protocol, a user's own, and running one over photos."""

import inspect
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from itertools import cycle, islice
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from PIL import Image

from captionplan.runtime.errors import InputError
from captionplan.runtime.hardware import default_device
from captionplan.runtime.plugins import resolve
from captionplan.vision.features import COLUMNS, as_stored
from captionplan.vision.image import NO_LABEL, FeatureKind, ImageFeatures
from captionplan.vision.photos import READING_THREADS, Photo, full_size, read_photo

# What a backbone is: the thing that turns photos into regions. See docs/backbones.md.

S = TypeVar("S")

PHOTOS_A_BATCH = {"cpu": 4, "cuda": 64, "mps": 16}


class Backbone(Protocol):
    """It may also have any of these:

    - `batch_size`, the most photos that `read` is given at once. It is 4 otherwise.
    - `shrink(photo)`, which gives a smaller photo for `read`, and runs while the network is busy.
    - `look_for(photo, thing)`, which gives one region and a score from 0 to 1, for a typed plan that names
      something with no label.
    """

    kind: FeatureKind

    def read(self, photos: Mapping[str, Image.Image]) -> Iterator[ImageFeatures]:
        """The regions of one batch of upright RGB photos, in their order and under their ids."""


def settings_of(kind: FeatureKind) -> dict[str, Any]:
    return {key: value for key, value in kind.source.items() if key != "name"}


def stored_settings(kind: FeatureKind, settings: type[S]) -> S:
    """A built-in backbone's, which a kind has to have in full."""
    stored, usual = settings_of(kind), vars(settings())
    if odd := [key for key in stored | usual if type(stored.get(key)) is not type(usual.get(key, ...))]:
        raise InputError(f"The model is damaged: {odd[0]} is missing or wrong in {kind}. Get it again.")
    return settings(**stored)


# A user's backbone, named as `module:Class`. What it returns is checked before it is stored.

MANUAL = "See docs/backbones.md."


@dataclass(frozen=True)
class OwnSettings:
    name: str


class OwnBackbone:
    def __init__(self, name: str, device: torch.device | None = None) -> None:
        self.name = name
        cls = resolve("The backbone", name, {})
        if not (callable(cls) and hasattr(cls, "read")):
            raise InputError(f"The backbone {name} is not a class with a `read` method. {MANUAL}")
        try:
            inspect.signature(cls).bind(device=device)
        except TypeError as error:
            raise InputError(f"The backbone {name} must take one argument, `device`. {MANUAL}") from error
        self._backbone: Any = cls(device=device or default_device())

        kind = getattr(self._backbone, "kind", None)
        if not isinstance(kind, FeatureKind):
            raise InputError(f"The backbone {name} needs a `kind` that is a FeatureKind. {MANUAL}")
        # A checkpoint finds the class again by this name, and compares the kind with its stored form.
        named = replace(kind, source={"name": name, **settings_of(kind)})
        try:
            self.kind = FeatureKind(**json.loads(json.dumps(asdict(named))))
        except TypeError as error:
            raise InputError(f"The `kind` of {name} must hold plain values: {error}. {MANUAL}") from error
        self._labels_kept: tuple[int, int] | None = None

    def __getattr__(self, name: str) -> Any:
        """The optional parts of the protocol."""
        return getattr(self._backbone, name)

    def read(self, photos: Mapping[str, Image.Image]) -> Iterator[ImageFeatures]:
        with torch.no_grad():
            images = list(self._backbone.read(photos))
        if [image.id if isinstance(image, ImageFeatures) else None for image in images] != list(photos):
            raise InputError(f"{self.name} must give one ImageFeatures a photo, in order. {MANUAL}")
        for image in map(as_stored, images):
            if fault := self._fault(image):
                raise InputError(f"For {image.id}, {self.name} gave {fault}. {MANUAL}")
            yield image

    def _fault(self, image: ImageFeatures) -> str | None:
        if image.features.ndim != 2 or not len(image.features):
            return f"`features` of shape {image.features.shape}, where it takes a row for each region"
        regions = len(image.features)
        if self._labels_kept is None:  # every photo keeps as many as the first
            self._labels_kept = image.object_ids.size // regions, image.attribute_ids.size // regions
        objects, attributes = self._labels_kept
        shapes = {
            "global_feature": (self.kind.global_width,),
            "features": (regions, self.kind.width),
            "boxes": (regions, 4),
            "object_ids": (regions, objects),
            "object_scores": (regions, objects),
            "attribute_ids": (regions, attributes),
            "attribute_scores": (regions, attributes),
        }
        for column, shape in shapes.items():
            if (found := getattr(image, column).shape) != shape:
                return f"`{column}` of shape {found}, not {shape}"
        for column in COLUMNS:
            if not np.isfinite(getattr(image, column)).all():
                return f"`{column}` with a value that is NaN, or too large to store"
        if image.boxes.min() < 0 or image.boxes.max() > 1:
            return "`boxes` that are not fractions of the photo, from 0 to 1"
        for column, labels in (("object_ids", self.kind.objects), ("attribute_ids", self.kind.attributes)):
            ids = getattr(image, column)
            if ((ids < NO_LABEL) | (ids >= len(labels))).any():
                return f"`{column}` outside its kind's {len(labels)} labels"
        return None


# Running backbones over photos. Threads decode each photo once, while the networks work on earlier ones.

T = TypeVar("T")


@dataclass(frozen=True)
class _Decoded:
    id: str
    size: tuple[int, int]  # before shrinking
    photo: Image.Image


def read_features(
    backbones: Sequence[Backbone],
    photos: Mapping[str, Photo],
    unreadable: Callable[[str, InputError], None] | None = None,
) -> Iterator[ImageFeatures]:
    """The regions of `photos`, in order. `backbones` are copies on different devices, and take turns.

    A photo that cannot be read is passed to `unreadable` and left out. Without that, it raises.
    """
    shrink = getattr(backbones[0], "shrink", lambda photo: photo)
    batch_size = getattr(backbones[0], "batch_size", PHOTOS_A_BATCH["cpu"])

    def decode(name: str) -> _Decoded:
        photo = read_photo(photos[name], whole=not hasattr(backbones[0], "shrink"))
        return _Decoded(name, full_size(photo), shrink(photo))

    def readable(jobs: Iterable[Future[_Decoded]]) -> Iterator[_Decoded]:
        for name, job in zip(photos, jobs, strict=True):
            try:
                yield job.result()
            except InputError as fault:
                if unreadable is None:
                    raise
                unreadable(name, fault)

    with ExitStack() as stack:

        def threads(count: int) -> ThreadPoolExecutor:
            pool = ThreadPoolExecutor(count)
            stack.callback(pool.shutdown, cancel_futures=True)
            return pool

        readers = READING_THREADS * len(backbones)
        decoding = threads(readers)
        decoded = readable(_ahead((decoding.submit(decode, name) for name in photos), readers))

        turns = cycle([(backbone, threads(1)) for backbone in backbones])
        dealt = zip(_batches(decoded, batch_size), turns, strict=False)
        jobs = (thread.submit(_read_batch, backbone, batch) for batch, (backbone, thread) in dealt)
        for job in _ahead(jobs, len(backbones)):
            yield from job.result()


def _read_batch(backbone: Backbone, batch: list[_Decoded]) -> list[ImageFeatures]:
    images = backbone.read({each.id: each.photo for each in batch})
    return [
        replace(image, size=np.array(each.size, np.int32)) for image, each in zip(images, batch, strict=True)
    ]


def _batches(items: Iterator[T], size: int) -> Iterator[list[T]]:
    while batch := list(islice(items, size)):
        yield batch


def _ahead(jobs: Iterable[T], count: int) -> Iterator[T]:
    """Yield each job only once `count` later ones have been started."""
    started: deque[T] = deque()
    for job in jobs:
        started.append(job)
        if len(started) > count:
            yield started.popleft()
    yield from started
