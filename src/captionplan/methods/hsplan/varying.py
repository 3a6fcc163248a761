"""Several captions for an image, each from another of the pointer's plans."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein

from captionplan.data.batch import Plans
from captionplan.data.image import ImageFeatures
from captionplan.data.plans import NO_REGION
from captionplan.methods.base import Method
from captionplan.methods.captions import Caption
from captionplan.methods.hsplan.network import HSPlan
from captionplan.methods.request import Request

PLANS_A_CAPTION, MOST_PLANS = 8, 200  # that the pointer's search keeps
NEAR_COPY = 2  # words changed, added or dropped


def varied_captions(
    model: Method[HSPlan], images: Sequence[ImageFeatures], request: Request
) -> list[list[Caption]]:
    """The first of each is the usual caption, and the others have ever less likely plans."""
    count, single = request.count, replace(request, count=1)
    planner, results = model.network, model.write(images, single)
    offers = planner.likeliest_plans(model.regions(images), min(PLANS_A_CAPTION * count, MOST_PLANS))
    others = [
        _other_plans(image, own[0], plans)
        for image, own, plans in zip(images, results, offers.cpu().numpy(), strict=True)
    ]
    while turn := {
        i: plan
        for i, own in enumerate(results)
        if len(own) < count and (plan := next(others[i], None)) is not None
    }:
        plans = Plans.of(list(turn.values()), torch.arange(len(turn)))
        for i, (new,) in zip(turn, model.write([images[i] for i in turn], single, plans), strict=True):
            words = new.words
            if all(Levenshtein.distance(words, old.words) > NEAR_COPY for old in results[i]):
                results[i].append(new)
    return results


def _other_plans(image: ImageFeatures, usual: Caption, plans: np.ndarray) -> Iterator[np.ndarray]:
    """Two plans with the same labels in the same order count as one."""
    labels = image.object_ids[:, 0]
    seen = {(), tuple(labels[step.region] for step in usual.plan)}
    for plan in (padded[padded != NO_REGION] for padded in plans):
        if (said := tuple(labels[plan])) not in seen:
            seen.add(said)
            yield plan
