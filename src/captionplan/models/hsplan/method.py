"""HS-PLAN as the commands see it. docs/hsplan.md explains the method."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch

from captionplan.data.batch import Plans, Regions
from captionplan.data.batching import EVALUATION_BATCH, Batches, in_batches
from captionplan.data.dataset import Dataset
from captionplan.data.oracle import warn_if_low
from captionplan.metrics.obedience import obedience
from captionplan.models.captions import MAX_THINGS, Caption, Picture, PlanStep
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.drawing import Panel
from captionplan.models.hsplan.network import HSPlan
from captionplan.models.hsplan.planner import STAND_IN_PLANS, find_planner, learns, stand_in
from captionplan.models.hsplan.steering import (
    as_tensors,
    find_regions,
    follow,
    held_steps,
    reference_plan,
    varied_captions,
    with_plan,
)
from captionplan.models.method import Measures, Method
from captionplan.models.recipe import Recipe
from captionplan.models.request import Request
from captionplan.runtime.errors import InputError, NotThere, some
from captionplan.runtime.plugins import LazyClasses
from captionplan.runtime.progress import say
from captionplan.vision.image import ImageFeatures

# What HS-PLAN can be given from the references, and how its plans are measured against them.


def first_plan(dataset: Dataset, image: int) -> list[PlanStep]:
    """The regions that the image's first reference mentions."""
    return [PlanStep(region=region) for region in dataset.plans[dataset.captions_of(image)[0]].tolist()]


def two_things(model: Method[HSPlan], dataset: Dataset, image: int, reverse: bool) -> list[PlanStep] | None:
    """As if a person had typed them from a reference, or None if no reference has two."""
    regions = dataset.stored(image)
    names = reference_plan(regions, dataset.images[image].references, model.lexicon)
    typed = [PlanStep(" ".join(name)) for name in (names[::-1] if reverse else names)]
    try:
        return find_regions(typed, regions, model.checkpoint.kind, model.lexicon)[1] or None
    except NotThere:  # in reverse, one thing may take the only region that the other could have
        return None


@torch.no_grad()
def plan_order(model: Method[HSPlan], dataset: Dataset, images: list[int]) -> dict[str, float]:
    """The pointer's order against the references', beside ordering by the detector's confidence."""
    from captionplan.metrics.plan_order import PlanOrder  # torchmetrics is slow to import

    orders = {name: PlanOrder().to(model.device) for name in ("pointer", "confidence")}
    batches = Batches(dataset, model.checkpoint.scaling, model.recipe.data.max_words)
    for chosen in in_batches(images, EVALUATION_BATCH):
        batch = model.on_device(batches[chosen])
        orders["pointer"].update(model.network.rank(batch.regions), batch.plans)
        orders["confidence"].update(batch.regions.ranks, batch.plans)
    return {
        f"{name}_{key}": share.item()
        for name, order in orders.items()
        for key, share in order.compute().items()
    }


# What each region attends to among its label words, as the paper's Figure 3 draws it.

WEIGHTS, LEAST_WEIGHT = 5, 0.005  # that are drawn for a region


def label_weights(model: Method[HSPlan], image: ImageFeatures) -> list[list[tuple[str, float]]]:
    """Each region's heaviest label words, or none for a model without reconstruction."""
    regions, kind = model.regions([image]), model.checkpoint.kind
    with model.computing():
        weights = model.network.reconstruction.label_weights(regions)
    if weights is None:
        return [[] for _ in image.boxes]
    names = [name.partition(",")[0] for name in kind.objects + kind.attributes]
    found = []
    for labels, own in zip(regions.labels[0].tolist(), weights[0].tolist(), strict=True):
        pairs = [
            (names[label], weight)
            for label, weight in zip(labels, own, strict=True)
            if weight >= LEAST_WEIGHT
        ]
        found.append(sorted(pairs, key=lambda pair: -pair[1])[:WEIGHTS])
    return found


PLANS = (*STAND_IN_PLANS, "single")  # with the last, all of an image's captions follow the pointer's best
TYPED = ("typed", "reversed")  # the oracles that type two things from a reference


class HSPlanMethod(Method[HSPlan]):
    stages: ClassVar = LazyClasses(
        pointer="captionplan.models.hsplan.stages:PointerStage",
        captioner="captionplan.models.stages.captioner:CaptionerStage",
        joint="captionplan.models.hsplan.stages:JointStage",
        scst="captionplan.models.stages.scst:SCSTStage",
    )

    options = frozenset({"plan", "plans", "unconstrained"})
    oracles: tuple[str, ...] = ("plans", *TYPED)
    measures_before_writing = True

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.has_pointer = recipe.model["plan"] != "none"
        self.own_planner = recipe.model.get("planner")
        self.learns_plans = self.has_pointer and (
            not self.own_planner or learns(find_planner(self.own_planner))
        )
        if not self.has_pointer:  # the ablation's rows without a plan
            self.options, self.oracles = frozenset(), ()

    def view(self, dataset: Dataset, start: Checkpoint | None) -> Dataset:
        if self.has_pointer:
            warn_if_low(dataset.coverage)
        return super().view(dataset.with_guessed_plans() if self.config.guessed_plans else dataset, start)

    def usable_stages(self) -> list[str]:
        return [stage for stage in self.recipe.stages if stage != "pointer" or self.learns_plans]

    def check_stages(self, stages: Sequence[str], trained: set[str]) -> None:
        if self.learns_plans and not trained & {"pointer", "joint"}:
            raise InputError(
                "No stage would train the pointer. Add `pointer` to stages, or set model.plan=none."
            )
        super().check_stages(stages, trained)

    def checked(self, request: Request, name: str, ensemble: bool = False) -> Request:
        request = super().checked(request, name, ensemble)
        if request.plans not in (None, *PLANS) and not request.plans_file:
            raise InputError(
                f"There are no {request.plans!r} plans. Choose from {', '.join(PLANS)}, "
                "or give a file such as plans.json."
            )
        if request.unconstrained and not (request.plan or request.oracle in TYPED):
            raise InputError("--unconstrained is for typed plans: --plan, or `--oracle typed` or `reversed`.")
        return request

    def steer(self, picture: Picture, request: Request) -> Picture:
        if not request.plan:
            return picture
        planned, known = with_plan(self, picture, request.plan), set(self.vocabulary.words)
        if not held_steps(request.plan):
            say(f"A plan of over {MAX_THINGS} steps orders regions, and the caption need not name them.")
        typed = [word for step in held_steps(planned.given) for word in step.words]
        if unknown := [word for word in typed if word not in known]:
            fate = "cannot write it" if request.unconstrained else "has to guess how to use it"
            say(f"The model does not know {some(unknown)}, and {fate}.")
        return planned

    def take_plan(self, picture: Picture, plan: Sequence[PlanStep]) -> list[PlanStep]:
        image, steps = picture.regions, list[PlanStep]()
        numbered = [step for step in plan if step.region is not None]
        if len({step.region for step in numbered}) < len(numbered):
            raise InputError(f"The plan for {picture.id} has a region twice. Name each once.")
        find = partial(find_regions, image=image, kind=self.checkpoint.kind, lexicon=self.lexicon)
        taken = find(numbered)[1]
        for step in plan:
            with suppress(InputError):
                if step.region is None:
                    taken = find([*taken, step])[1]
                steps.append(taken[-1] if step.region is None else step)
        return steps

    def oracle(self, dataset: Dataset, images: list[int], name: str) -> list[Any]:
        if name not in TYPED:
            return [first_plan(dataset, image) for image in images]
        plans = [two_things(self, dataset, image, name == "reversed") for image in images]
        if not any(plans):
            raise InputError(
                f"No {dataset.images[images[0]].split} caption in {dataset.folder} names two things that "
                "have regions, so none can be typed."
            )
        return plans

    def plan(self, regions: Regions, request: Request) -> Plans | None:
        if not self.has_pointer:
            return None
        plans = self.network.plan(regions)
        return stand_in(request.plans, plans, regions) if request.plans in STAND_IN_PLANS else plans

    def caption(self, pictures: Sequence[Picture], request: Request) -> list[list[Caption]]:
        images = [picture.regions for picture in pictures]
        if request.plan or request.oracle in TYPED:
            return _following(self, pictures, request)
        if request.oracle or request.plans_file:
            return self.write(images, request, as_tensors([p.given for p in pictures]))
        if (
            request.count > 1
            and self.has_pointer
            and not (request.plans or self.own_planner)
            and self.recipe.decoding.search == "beam"
        ):
            return varied_captions(self, images, request)
        return self.write(images, request)

    def measure(
        self,
        dataset: Dataset,
        given: dict[int, Any],
        captions: Sequence[Caption],
        request: Request,
    ) -> Measures:
        if request.oracle in TYPED:
            pairs = [(plan, own) for plan, own in zip(given.values(), captions, strict=True) if plan]
            names = [[step.words for step in plan] for plan, _ in pairs]
            written = [own.words for _, own in pairs]
            return {"obedience": obedience(names, written, self.lexicon)}
        if request.oracle or request.plans or self.partners or not self.has_pointer:
            return {}
        return {"plan_order": plan_order(self, dataset, list(given))}

    def draw(self, picture: Picture, caption: Caption) -> Panel:
        panel = super().draw(picture, caption)
        weights: dict[Any, Any] = dict(enumerate(label_weights(self, picture.regions))) if panel.steps else {}
        return replace(panel, steps=[replace(step, weights=weights[step.region]) for step in panel.steps])


def _following(model: Method[HSPlan], pictures: Sequence[Picture], request: Request) -> list[list[Caption]]:
    """A picture with no typed plan gets the model's own."""
    typed = [picture for picture in pictures if picture.given]
    others = [picture.regions for picture in pictures if not picture.given]
    images, plans = [picture.regions for picture in typed], [picture.given for picture in typed]
    followed = iter(follow(model, images, plans, request) if typed else [])
    own = iter(model.write(others, request) if others else [])
    return [next(followed if picture.given else own) for picture in pictures]
