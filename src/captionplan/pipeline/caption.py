"""`caption`: photos, or images of a dataset, to captions with their plans or trees."""

from collections.abc import Callable, Sequence
from pathlib import Path

from captionplan.data.datamodule import EVALUATION_BATCH, in_batches
from captionplan.data.dataset import Dataset
from captionplan.data.image import ImageFeatures
from captionplan.errors import InputError
from captionplan.hardware import default_device
from captionplan.ingest.photos import find_photos, read_photo
from captionplan.pipeline.captioning import Captioned
from captionplan.pipeline.composing import Composed
from captionplan.pipeline.networks import AS_TRAINED, Search, Trained
from captionplan.pipeline.split_captions import Results, captioner, with_dataset_ids
from captionplan.pipeline.steering import Steering
from captionplan.progress import track


def caption_stored(
    run: Path,
    data: Path,
    image_ids: Sequence[str],
    search: Search = AS_TRAINED,
    steering: Steering | None = None,
) -> list[Captioned | Composed]:
    model, dataset = Trained.load(run, search=search).on(default_device()), Dataset.load(data)
    model.check_writes()
    caption = captioner([model], search.best, steering)
    dataset = model.checkpoint.view(dataset)
    chosen = dataset.find(image_ids)
    found = _in_batches(model, caption, [dataset.stored(image) for image in chosen])
    return [result for results in with_dataset_ids(found, dataset, chosen) for result in results]


def caption_photos(
    run: Path, paths: Sequence[Path], search: Search = AS_TRAINED, steering: Steering | None = None
) -> list[Captioned | Composed]:
    """A folder among `paths` stands for the photos in it."""
    model = Trained.load(run, search=search).on(default_device())
    model.check_writes()
    caption = captioner([model], search.best, steering)
    photos = {
        str(photo): photo
        for path in paths
        for photo in (find_photos(path).values() if path.is_dir() else [path])
    }
    for photo in photos.values():
        read_photo(photo)  # a bad one is named before the detector loads

    from captionplan.ingest.detector import SOURCE, Detector  # transformers is slow to import

    tagger, kind = model.checkpoint.tagger, model.checkpoint.reads
    if kind.source["name"] != SOURCE:
        raise InputError(
            f"{model.path} was trained on features from {kind}, so it cannot read photos. "
            "Caption a stored image with --data and --image, or train on features from `captionplan extract`."
        )
    images = list(track(Detector.for_kind(kind).read(photos), "Detecting", len(photos)))
    if tagger:
        images = list(map(tagger.label, images))
    return [result for results in _in_batches(model, caption, images) for result in results]


def _in_batches(
    model: Trained, caption: Callable[[list[ImageFeatures]], Results], images: list[ImageFeatures]
) -> Results:
    with model.computing():
        return [results for batch in in_batches(images, EVALUATION_BATCH) for results in caption(batch)]
