"""`caption`: photos, or images of a dataset, to captions with their plans."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from captionplan.data.datamodule import EVALUATION_BATCH, in_batches
from captionplan.data.dataset import Dataset
from captionplan.data.image import ImageFeatures
from captionplan.errors import InputError
from captionplan.ingest.photos import find_photos, read_photo
from captionplan.pipeline.captioning import Captioned, write_captions
from captionplan.pipeline.networks import Trained
from captionplan.progress import track


def caption_stored(run: Path, data: Path, image_ids: Sequence[str]) -> list[Captioned]:
    model, dataset = Trained.load(run), Dataset.load(data)
    model.check_writes()
    model.checkpoint.check_features(dataset)
    chosen = dataset.find(image_ids)
    results = _caption(model, [dataset.stored(image) for image in chosen])
    return [replace(result, image=dataset.images[i].id) for i, result in zip(chosen, results, strict=True)]


def caption_photos(run: Path, paths: Sequence[Path]) -> list[Captioned]:
    """A folder among `paths` stands for the photos in it."""
    model = Trained.load(run)
    model.check_writes()
    photos = {
        str(photo): photo
        for path in paths
        for photo in (find_photos(path).values() if path.is_dir() else [path])
    }
    for photo in photos.values():
        read_photo(photo)  # a bad one is named before the detector loads

    from captionplan.ingest.detector import SOURCE, Detector  # transformers is slow to import

    kind = model.checkpoint.kind
    if kind.source["name"] != SOURCE:
        raise InputError(
            f"{model.path} was trained on features from {kind}, so it cannot read photos. "
            "Caption a stored image with --data and --image, or train on features from `captionplan extract`."
        )
    return _caption(model, list(track(Detector.for_kind(kind).read(photos), "Detecting", len(photos))))


def _caption(model: Trained, images: list[ImageFeatures]) -> list[Captioned]:
    batches = in_batches(images, EVALUATION_BATCH)
    return [result for batch in batches for result in write_captions([model], batch, model.recipe.decoding)]
