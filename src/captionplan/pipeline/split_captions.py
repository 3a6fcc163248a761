"""Captioning a whole split, from a model's own choices or with an oracle's."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from captionplan.data.batch import Plans
from captionplan.data.datamodule import EVALUATION_BATCH, in_batches
from captionplan.data.dataset import Dataset
from captionplan.data.image import ImageFeatures
from captionplan.errors import InputError
from captionplan.pipeline.captioning import Captioned, write_captions
from captionplan.pipeline.composing import Composed, Composing
from captionplan.pipeline.networks import Trained
from captionplan.pipeline.steering import Steering
from captionplan.progress import track
from captionplan.ranks import Ranks

Results = Sequence[Sequence[Captioned | Composed]]  # each image's, best first


def images_without_trees(dataset: Dataset, split: str) -> int:
    """CompCap's oracles have nothing to give these."""
    images, usable = dataset.split(split), dataset.check_parsed().usable
    without = sum(not usable[dataset.captions_of(image)].any() for image in images)
    if without == len(images):
        raise InputError(f"The oracle needs trees, and no {split} caption in {dataset.folder} has one.")
    return without


def captioner(
    models: Sequence[Trained], count: int, steering: Steering | None = None
) -> Callable[[list[ImageFeatures]], Results]:
    """From a batch of images to the models' own captions."""
    if models[0].composes:
        return Composing(models[0], count, steering)
    if steering:
        raise InputError(
            f"--phrase, --ban and --weight are for CompCap, and {models[0].path} is another model."
        )
    return lambda images: write_captions(models, images, count)


def with_dataset_ids(found: Results, dataset: Dataset, images: list[int]) -> Results:
    """The results under the ids that the caption file gave."""
    return [
        [replace(result, image=dataset.images[image].id) for result in results]
        for image, results in zip(images, found, strict=True)
    ]


def caption_split(
    models: Sequence[Trained],
    dataset: Dataset,
    images: list[int],
    oracle: str | None,
    count: int,
    ranks: Ranks,
) -> Results:
    """Whole batches go round the ranks, so an image has the same companions on any number of them."""
    caption, batches = _batch_captioner(models, dataset, oracle, count), in_batches(images, EVALUATION_BATCH)
    own = batches[ranks.rank :: ranks.count]
    with models[0].computing():
        made = ranks.gather([caption(batch) for batch in track(own, "Captioning batches", len(own))])
    found = [results for i in range(len(batches)) for results in made[i % ranks.count][i // ranks.count]]
    return with_dataset_ids(found, dataset, images)


def _batch_captioner(
    models: Sequence[Trained], dataset: Dataset, oracle: str | None, count: int
) -> Callable[[list[int]], Results]:
    if oracle is None:
        own = captioner(models, count)
        return lambda batch: own(list(map(dataset.stored, batch)))
    if models[0].composes:
        return partial(Composing(models[0], count).with_oracle, oracle, dataset)
    return lambda batch: write_captions(
        models, list(map(dataset.stored, batch)), count, _first_plans(dataset, batch)
    )


def _first_plans(dataset: Dataset, images: list[int]) -> Plans:
    plans = [dataset.plans[dataset.captions_of(image)[0]] for image in images]
    return Plans.of(plans, torch.arange(len(images)))
