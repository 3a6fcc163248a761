"""Plans of words as the commands see them. docs/wordplan.md explains the method."""

from collections.abc import Collection, Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from statistics import fmean
from typing import Any, ClassVar

import torch
from torch import Tensor

from captionplan.data.dataset import Dataset
from captionplan.data.inventory import Inventory
from captionplan.data.vocabulary import Vocabulary
from captionplan.models.captions import Caption, Picture, PlanStep, region_step
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.method import Measures, Method
from captionplan.models.recipe import Recipe
from captionplan.models.request import Request, check_unbanned
from captionplan.models.wordplan.captioning import Captioning
from captionplan.models.wordplan.locating import Locating, placed_by_labels
from captionplan.models.wordplan.naming import Naming
from captionplan.models.wordplan.network import WordPlan
from captionplan.models.wordplan.settings import PickingSettings
from captionplan.models.wordplan.steering import function_words_of, reference_words, typed_pair
from captionplan.models.wordplan.words import choose_vocabulary, follows
from captionplan.runtime.errors import InputError
from captionplan.runtime.plugins import LazyClasses
from captionplan.text.tokens import tokenize
from captionplan.vision import siglip2
from captionplan.vision.image import FeatureKind
from captionplan.vision.locator import shipped_locator

TYPED = ("typed", "reversed")  # the oracles that type two things from a reference

PHOTOS_TO_REWEIGH = 70  # as the smallest trial of `finetune` trains on
PHOTOS_AT_ONCE = 8  # more is no faster on a CPU, and lets the allocator's peak creep up over a long folder


class WordPlanMethod(Method[WordPlan]):
    stages: ClassVar = LazyClasses(
        text="captionplan.models.wordplan.stages:TextStage",
        planner="captionplan.models.wordplan.stages:PlannerStage",
        captioner="captionplan.models.wordplan.stages:MixedCaptionerStage",
        scst="captionplan.models.wordplan.stages:PlannedSCSTStage",
        locator="captionplan.models.wordplan.locator_stage:LocatorStage",
    )
    searches: ClassVar = {"picking": PickingSettings}
    defaults: ClassVar = {
        "stages": ["text", "planner", "captioner", "scst"],
        "data.standardize": False,
        "decoding.beam": 2,
    }

    options = frozenset({"plan", "unconstrained", "words"})
    oracles: tuple[str, ...] = ("words", *TYPED)
    joins_ensembles = False
    plans_regions = False

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.has_plan = recipe.model["plan"] != "none" and recipe.section("picking").source == "writer"
        if not self.has_plan:
            self.options, self.oracles = frozenset(), ()
        if not self.config.names_things:
            self.options -= {"words"}

    @property
    def can_name(self) -> bool:
        """The bank is in English, and in SigLIP 2's space. A model may have learnt another language."""
        library, source = self.network.planner.library, self.checkpoint.kind.source
        if not (self.config.names_things and self.has_plan and source.get("model") == siglip2.MODEL):
            return False
        return "the" in (words := self.vocabulary.words) and not library.content[words.index("the")]

    @cached_property
    def locating(self) -> Locating | None:
        """By its own locator or, on SigLIP 2's features, by the one that ships."""
        locator = self.network.locator
        if locator is None and self.checkpoint.kind.source.get("model") == siglip2.MODEL:
            locator = shipped_locator()
        return Locating(self, locator) if locator and self.network.planner.tower.present else None

    # Training

    def view(self, dataset: Dataset, start: Checkpoint | None) -> Dataset:
        if "locator" in self.recipe.stages and not (dataset.boxes and dataset.features.has_patches):
            raise InputError(
                f"The locator learns from boxes and patches, and {dataset.folder} lacks one of those. Run "
                "`extract --backbone siglip2` and `prepare --boxes`, or take `locator` out of stages."
            )
        return super().view(dataset, start)

    def build(self, kind: FeatureKind, words: Sequence[str], inventory: Inventory | None = None) -> WordPlan:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._own_seed(self.recipe.stages[0]))
            network = super().build(kind, words, inventory)
        network.picking, network.max_words = self.recipe.section("picking"), self.recipe.data.max_words
        return network

    def seed(self, stage: str) -> int:
        return super().seed(stage) + 100 * (self._own_seed(stage) - self.recipe.seed)

    def _own_seed(self, stage: str) -> int:
        own = getattr(getattr(self.recipe, stage, None), "seed", None)
        return self.recipe.seed if own is None else own

    def choose_vocabulary(self, dataset: Dataset) -> Vocabulary:
        return choose_vocabulary(dataset, self.config)

    def finetuning_rates(self, photos: int) -> dict[str, float]:
        """One network weighs every word's cues, so a few photos that retrain it spoil all other captions."""
        return {"planner": 1e-2 if photos >= PHOTOS_TO_REWEIGH else 1e-4, "captioner": 1.5e-3}

    def missing(self, trained: Collection[str]) -> list[str]:
        """By name, so that captioning imports no stage."""
        return [] if "captioner" in trained or "scst" in trained else ["captioner"]

    def check_stages(self, stages: Sequence[str], trained: set[str]) -> None:
        if self.recipe.data.standardize:
            raise InputError("The planner reads features as they are stored. Set data.standardize=false.")
        if "captioner" in stages and "planner" not in trained:
            raise InputError("No stage would fit the planner. Add `planner` to stages.")
        super().check_stages(stages, trained)

    def shared_weights(
        self,
    ) -> dict[str, Tensor]:
        """Without the library's captions and the probe's photos."""
        network = deepcopy(self.network)
        network.planner.library.summarise()
        network.planner.probe.distil()
        return network.state_dict()

    def learnt_text(self, dataset: Dataset) -> Iterable[Sequence[str]]:
        library, checkpoint = self.network.planner.library, self.checkpoint
        if not library.statistics.present:
            tokens, ends = library.tokens.tolist(), library.offsets.tolist()
            yield from (checkpoint.vocabulary.text(tokens[start:end]) for start, end in pairwise(ends))
        same = checkpoint.dataset["fingerprint"] == dataset.fingerprint
        if dataset.text and self.recipe.model["text"] and same:
            yield from dataset.text.read()

    # Captioning

    def checked(self, request: Request, name: str, ensemble: bool = False) -> Request:
        request = super().checked(request, name, ensemble)
        if request.words and not self.can_name:
            raise InputError(
                f"{name} does not write English from SigLIP 2's features, so it cannot take --words."
            )
        if request.unconstrained and not request.plan and request.oracle not in TYPED:
            raise InputError("Only a typed plan is ever constrained. Leave out --unconstrained, or type one.")
        return request

    def steer(self, picture: Picture, request: Request) -> Picture:
        if not request.plan:
            return picture
        plan = _named(self, picture, request.plan)
        check_unbanned(plan, request.bans)
        return replace(picture, given=plan)

    def take_plan(self, picture: Picture, plan: Sequence[PlanStep]) -> list[PlanStep]:
        try:
            return _named(self, picture, plan)
        except InputError as error:
            raise InputError(f"The plan for {picture.id}: {error}") from error

    def things_at(self, picture: Picture, *place: float) -> list[PlanStep]:
        if picture.regions.patches is not None and self.locating:
            return self.locating.at(picture, place)
        return super().things_at(picture, *place)

    def oracle(self, dataset: Dataset, images: list[int], name: str) -> list[Any]:
        references = [dataset.images[image].references for image in images]
        if name in TYPED:
            direction = -1 if name == "reversed" else 1
            plans = [typed_pair(own, self.lexicon)[::direction] for own in references]
        else:
            functional = function_words_of(self)
            plans = [reference_words(own, functional, self.network.tuning.max_steps) for own in references]
        if not any(plans):
            raise InputError(
                f"No reference of that split of {dataset.folder} gives a plan for --oracle {name}."
            )
        return [plan or None for plan in plans]

    def caption(self, pictures: Sequence[Picture], request: Request) -> list[list[Caption]]:
        """A picture that is given no plan gets the model's own."""
        if len(pictures) > PHOTOS_AT_ONCE and pictures[0].photo is not None:
            parts = (pictures[i : i + PHOTOS_AT_ONCE] for i in range(0, len(pictures), PHOTOS_AT_ONCE))
            return [results for part in parts for results in self.caption(part, request)]
        writing = Naming if self.can_name else Captioning
        steered = [picture for picture in pictures if picture.given]
        others = [picture for picture in pictures if not picture.given]
        results: dict[bool, list[list[Caption]]] = {True: [], False: []}
        if steered:
            constrained = not (request.unconstrained or request.plans or request.oracle == "words")
            results[True] = writing(self, steered, request).from_plans(constrained)
        if others:
            results[False] = writing(self, others, request).from_own_plans()
        return [[self._placed(own, made) for made in results[bool(own.given)].pop(0)] for own in pictures]

    def _placed(self, picture: Picture, made: Caption) -> Caption:
        """A window is too coarse to be any word's box."""
        if picture.regions.patches is not None and self.locating:
            return self.locating.placed(picture, made)
        is_windows = self.checkpoint.kind.source["name"] == siglip2.SOURCE
        return made if is_windows else placed_by_labels(self, picture, made)

    def measure(
        self,
        dataset: Dataset,
        given: dict[int, Any],
        captions: Sequence[Caption],
        request: Request,
    ) -> Measures:
        """How often a caption has its plan's very words, and has them in order. Synonyms do not count."""
        if not self.has_plan:
            return {}
        pairs = [
            ([word for step in caption.plan for word in step.words], caption.words)
            for caption, oracle in zip(captions, given.values(), strict=True)
            if oracle or not request.oracle
        ]
        obedience = {
            "mentioned": fmean(set(plan) <= set(words) for plan, words in pairs),
            "in_order": fmean(follows(plan, words) for plan, words in pairs),
        }
        return {"obedience": obedience, "plans": {"words": fmean(len(plan) for plan, _ in pairs)}}


def _named(model: Method[WordPlan], picture: Picture, plan: Sequence[PlanStep]) -> list[PlanStep]:
    """A step that is only a region's number takes that region's label for its words."""
    kind, count, steps = model.checkpoint.kind, len(picture.regions.boxes), []
    for step in plan:
        if step.region is not None and step.region >= count:
            raise InputError(f"{picture.id} has no region {step.region}. Its last is #{count - 1}.")
        if step.region is not None and not step.label:
            step = replace(step, label=" ".join(tokenize(kind.best_label(picture.regions, step.region))))
        if step.region is not None:
            step = replace(step, box=region_step(picture.regions, step.region, kind).box)
        if not step.label:
            raise InputError(
                f"A step of the plan has no word, and {picture.id} no label for it. Type a word."
            )
        steps.append(step)
    if sum(len(step.words) for step in steps) > (most := model.recipe.data.max_words):
        raise InputError(f"This model writes at most {most} words, and the plan has more. Shorten it.")
    return steps
