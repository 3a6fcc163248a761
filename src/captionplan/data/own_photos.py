"""Photos and their captions to features and datasets, for `finetune`."""

import filecmp
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from captionplan.data.build import write_dataset
from captionplan.data.dataset import CaptionedImage, Dataset
from captionplan.data.prepare import join_to_features
from captionplan.data.readers.captions import Described, gather
from captionplan.data.readers.columns import NO_FIELDS, Fields
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import say
from captionplan.runtime.storage import fingerprint
from captionplan.vision.backbone import Backbone
from captionplan.vision.extract import extract_with, stamp
from captionplan.vision.features import FeatureFile
from captionplan.vision.ids import PHOTO_SUFFIXES, match, namings, split_named
from captionplan.vision.image import FeatureKind
from captionplan.vision.photos import find_photos

FEATURES = f"features-{'[0-9a-f]' * 16}.h5"  # the pattern of its files' names
FEWEST_PHOTOS = 6
MANY_CAPTIONS = 10_000  # from which a word that is used once is left out of the vocabulary


@dataclass(frozen=True)
class OwnPhotos:
    features: FeatureFile
    images: list[CaptionedImage]  # in the splits that the caption file gave, or else in "train"
    digests: dict[int, int]  # of each image's file, by its row. A photo has the same under any name

    def dataset(self, folder: Path, held_out: frozenset[int] = frozenset()) -> Dataset:
        """`held_out` are rows, which become a made-up validation split."""
        images = [replace(image, split="val") if image.row in held_out else image for image in self.images]
        rare = sum(len(image.references) for image in images) >= MANY_CAPTIONS
        write_dataset(folder, self.features, images, 2 if rare else 1, made_up=["val"] if held_out else [])
        return Dataset.load(folder)


def read_own_photos(
    folder: Path,
    caption_files: Sequence[Path],
    out: Path,
    kind: FeatureKind,
    backbone: Callable[[], Backbone],
    skip_bad: bool = False,
    fields: Fields = NO_FIELDS,
) -> OwnPhotos:
    """`backbone` gives one that makes features of `kind`. It is not called if `out` has them already."""
    described, photos = _paired(gather(caption_files or [folder], fields), find_photos(folder), folder)
    fields.check_found()
    described = [replace(image, split=image.split or "train") for image in described]
    stamps = {name: stamp(path) for name, path in photos.items()}
    path = out / f"features-{fingerprint([asdict(kind), stamps])}.h5"
    if not path.exists():
        extract_with([backbone()], photos, path, skip_bad)
    features = FeatureFile(path)
    images = join_to_features(described, features, skip_missing=True)
    _check_enough(len(images), folder)
    if not any(image.split == "train" for image in images):
        raise InputError("The caption file puts none of these photos in the training split.")
    if aside := sum(image.split != "train" for image in images):
        say(f"The caption file marks {aside} photos as val or test, so their captions are not learnt.")
    for stale in set(out.glob(FEATURES)) - {path}:
        stale.unlink()
    digests = {image.row: _digest(photos[features.ids[image.row]]) for image in images}
    return OwnPhotos(features, images, digests)


def _digest(photo: Path) -> int:
    with photo.open("rb") as file:
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:7])


def _paired(
    described: list[Described], photos: Mapping[str, Path], folder: Path
) -> tuple[list[Described], dict[str, Path]]:
    """The captions that have a photo, and the photos that have a caption."""
    described, photos = _with_outsiders([image for image in described if image.references], photos, folder)
    names = list(photos)
    rows = match(namings(described), [names], wary=True)
    found = {names[row] for row in rows if row is not None}
    if not found:
        raise InputError(
            f"No caption names a photo in {folder}. The captions are of {some([i.id for i in described])}, "
            f"and the photos are {some(names)}."
        )
    if absent := [image.id for image, row in zip(described, rows, strict=True) if row is None]:
        say(f"Left out the captions of {len(absent)} photos that are not in {folder}: {some(absent)}.")
    if bare := [name for name in names if name not in found]:
        say(f"Left out {len(bare)} photos with no caption: {some(bare)}.")
    _check_enough(len(found), folder)
    kept = [image for image, row in zip(described, rows, strict=True) if row is not None]
    return kept, {name: path for name, path in photos.items() if name in found}


def _with_outsiders(
    described: list[Described], photos: Mapping[str, Path], folder: Path
) -> tuple[list[Described], Mapping[str, Path]]:
    """A caption that gives the path of a photo elsewhere is of that photo, and not of its namesake here.

    That is unless `folder` holds copies, chosen from the photos that the captions name.
    """
    inside = {os.path.realpath(path): name for name, path in photos.items()}
    given = namings(described)[-1]
    paths = list(map(os.path.realpath, given))
    outside = {
        path: name
        for name, path in zip(given, paths, strict=True)
        if name not in photos and path not in inside and "/" in name and _is_photo(Path(path))
    }
    namesakes = {path.name: path for path in photos.values()}
    pairs = ((path, namesakes.get(Path(path).name)) for path in outside)
    copied = (here is not None and here.is_file() and filecmp.cmp(path, here) for path, here in pairs)
    if not outside or (inside.keys().isdisjoint(paths) and any(copied)):
        return described, photos
    if held := [path for path in outside if _is_set_aside(Path(path), folder)]:
        say(f"Left out the captions of {len(held)} photos in val or test folders: {some(held)}.")
    taken = {path: outside[path] for path in sorted(outside.keys() - set(held))}
    if taken:
        say(f"Also took {len(taken)} photos outside {folder}: {some(list(taken.values()))}.")
    names = inside | taken
    kept = [
        replace(image, id=names.get(path, name), alias=None)
        for image, name, path in zip(described, given, paths, strict=True)
        if path in taken or path not in outside
    ]
    return kept, {**photos, **{name: Path(path) for path, name in taken.items()}}


def _is_photo(path: Path) -> bool:
    return path.suffix.lower() in PHOTO_SUFFIXES and os.path.isfile(path)  # noqa: PTH113


def _is_set_aside(photo: Path, folder: Path) -> bool:
    own = set(photo.parents) - set(folder.resolve().parents)
    return any(split_named(parent.name) in ("val", "test") for parent in own)


def _check_enough(count: int, folder: Path) -> None:
    if count < FEWEST_PHOTOS:
        raise InputError(
            f"{folder} has {count} readable photos with captions. Fine-tuning needs {FEWEST_PHOTOS} or more."
        )
