"""Images to captions with their plans, from one trained model or an ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from captionplan.data.batch import NO_REGION, Plans
from captionplan.data.image import NO_LABEL, FeatureKind, ImageFeatures
from captionplan.decoding.beam import BeamSettings, beam_search
from captionplan.decoding.ensemble import Ensemble
from captionplan.models.hsplan.network import as_planner
from captionplan.pipeline.networks import Trained


@dataclass(frozen=True)
class PlannedRegion:
    label: str  # the detector's best
    box: list[float]  # x1, y1, x2, y2 in pixels of the upright photo


@dataclass(frozen=True)
class Captioned:
    image: str | int
    caption: str
    plan: list[PlannedRegion]  # empty for a model that does not plan


@torch.no_grad()
def write_captions(
    models: Sequence[Trained],
    images: Sequence[ImageFeatures],
    decoding: BeamSettings,
    oracle: Plans | None = None,
) -> list[Captioned]:
    """Each model follows its own plan, or else `oracle`. The plans reported are the first model's."""
    steppers, followed = [], []
    for model in models:
        regions, planner = model.regions(images), as_planner(model.network)
        plans = None
        if planner is not None:
            plans = planner.plan(regions) if oracle is None else model.on_device(oracle)
        steppers.append(model.stepper(regions, plans))
        followed.append(plans.regions.tolist() if plans else [[] for _ in images])
    stepper = steppers[0] if len(steppers) == 1 else Ensemble(steppers)
    words = beam_search(stepper, decoding, min(model.recipe.data.max_words for model in models)).tolist()
    checkpoint = models[0].checkpoint
    return [
        Captioned(
            image.id,
            checkpoint.vocabulary.decode(caption),
            [describe_region(image, region, checkpoint.kind) for region in plan if region != NO_REGION],
        )
        for image, caption, plan in zip(images, words, followed[0], strict=True)
    ]


def describe_region(image: ImageFeatures, region: int, kind: FeatureKind) -> PlannedRegion:
    best = image.object_ids[region, 0]
    box = image.boxes[region] * [*image.size, *image.size]
    return PlannedRegion("?" if best == NO_LABEL else kind.objects[best], [round(x, 1) for x in box.tolist()])
