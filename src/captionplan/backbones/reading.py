"""Running backbones over photos. Threads decode each photo once, while the networks work on earlier ones."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import TypeVar

import numpy as np
from PIL import Image

from captionplan.backbones.base import PHOTOS_A_BATCH, Backbone
from captionplan.data.image import ImageFeatures
from captionplan.errors import InputError
from captionplan.ingest.photos import READING_THREADS, Photo, full_size, read_photo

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
