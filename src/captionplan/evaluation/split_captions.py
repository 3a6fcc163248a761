"""Captioning a whole split, on one rank or several."""

from dataclasses import replace
from typing import Any

from captionplan.data.batching import EVALUATION_BATCH, in_batches
from captionplan.data.dataset import Dataset
from captionplan.methods.base import Method
from captionplan.methods.captions import Caption, Picture
from captionplan.methods.request import Request
from captionplan.progress import track
from captionplan.runtime.ranks import Ranks


def caption_split(
    model: Method, dataset: Dataset, given: dict[int, Any], request: Request, ranks: Ranks
) -> list[list[Caption]]:
    """The captions of the images in `given`, each of which has there what an oracle gave it, or None.

    Whole batches go round the ranks, so an image has the same companions on any number of them.
    """

    def caption(batch: list[int]) -> list[list[Caption]]:
        pictures = [Picture(dataset.images[i].id, dataset.stored(i), given=given[i]) for i in batch]
        made = zip(pictures, model.caption(pictures, request), strict=True)
        return [[replace(result, image=picture.id) for result in results] for picture, results in made]

    batches = in_batches(list(given), EVALUATION_BATCH)
    own = batches[ranks.rank :: ranks.count]
    with model.computing():
        made = ranks.gather([caption(batch) for batch in track(own, "Captioning batches", len(own))])
    found = []
    for batch in range(len(batches)):
        turn, rank = divmod(batch, ranks.count)
        found.extend(made[rank][turn])
    return found
