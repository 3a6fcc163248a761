"""`Method`: a captioner's network, and all that the commands know about its paper."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, get_args

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor, nn
from typing_extensions import TypeVar

from captionplan import shipped
from captionplan.data.batch import NO_REGION, Captions, Plans, Regions
from captionplan.data.batching import Batches
from captionplan.data.dataset import Dataset
from captionplan.data.inventory import NO_CLASS, Inventory, count_inventory
from captionplan.data.vocabulary import SPECIALS, Vocabulary
from captionplan.models.captioner import GraphConfig, Sizes
from captionplan.models.captions import (
    Caption,
    Picture,
    PlanStep,
    Pointed,
    in_pixels,
    region_step,
    regions_at,
)
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.drawing import Panel, plan_panel
from captionplan.models.layers.phrase_classifier import SCALED
from captionplan.models.recipe import Recipe
from captionplan.models.request import OPTIONS, UNSTEERED, Request, Words, holds
from captionplan.models.search.beam import InOrder
from captionplan.models.search.decoding import DecodingSettings, search
from captionplan.models.search.stepper import Banning, Ensemble, Stepper
from captionplan.runtime.errors import InputError, NotThere
from captionplan.runtime.hardware import CPU, computing_in
from captionplan.runtime.plugins import LazyClasses
from captionplan.runtime.progress import say
from captionplan.runtime.settings import validated
from captionplan.text.lexicon import Lexicon, singular
from captionplan.text.tokens import tokenize
from captionplan.vision.image import FeatureKind, ImageFeatures

if TYPE_CHECKING:
    from captionplan.models.stages.stage import Stage


# The classes of a network that learns from trees: its noun phrases and its connectors.


def choose_inventory(recipe: Recipe, dataset: Dataset, start: Checkpoint | None) -> Inventory:
    """A checkpoint keeps the classes that it has."""
    asked = recipe.model.get("count_threshold", SCALED)
    threshold = None if asked == SCALED else asked
    inventory = (start.inventory if start else None) or count_inventory(dataset, threshold)
    if not (inventory.phrases and inventory.connectors):
        raise InputError(
            f"Only {len(inventory.phrases)} noun phrases and {len(inventory.connectors)} connectors are made "
            f"of known words and seen more than {inventory.threshold} times in training. Lower "
            "model.count_threshold, or run `captionplan prepare` with more trees or a lower --min-count."
        )
    batches = Batches(dataset, None, recipe.data.max_words, inventory)
    for split in ("train", "val"):
        trees = (batches.trees([caption]) for caption in dataset.parsed_captions(split))
        if not any(own and (own.merges[:, -1] != NO_CLASS).any() for own in trees):
            raise InputError(
                f"No {split} caption in {dataset.folder} has a merge with a known connector in its first "
                f"{recipe.data.max_words} words. Give that split more trees, or raise data.max_words."
            )
    return inventory


Measures = dict[str, dict[str, float]]  # groups of named figures

FIRST_FREE_OFFSET = 10  # for stages that declare no seed offset
FINETUNING_RATE = 5e-4

N = TypeVar("N", bound=nn.Module, default=Any)


class Method(Generic[N]):
    """A paper's method, as one recipe sets it up. This base class serves any captioner.

    `build` gives it a network, and `load_method` a trained one with its checkpoint. It reads no photos.
    """

    Network: ClassVar[Any]  # an nn.Module class with a `Config` dataclass, built as `Network(config, sizes)`
    # Deferred, since captioning starts several times as fast without Lightning. A plain dict will do too.
    stages: ClassVar[Mapping[str, type["Stage[Any]"]]] = LazyClasses(
        captioner="captionplan.models.stages.captioner:CaptionerStage",
        scst="captionplan.models.stages.scst:SCSTStage",
    )
    searches: ClassVar[dict[str, type]] = {}  # sections that, like `decoding`, can change after training
    defaults: ClassVar[dict[str, Any]] = {}  # by dotted key, where they are not the sections' own

    options: frozenset[str] = frozenset()  # the fields of a Request that it accepts, among OPTIONS
    oracles: tuple[str, ...] = ()  # what it can be given from the references
    joins_ensembles = True
    plans_regions = True  # or else words, which it locates in an image's patches
    measures_before_writing = False  # whether `evaluate` has something to report of a model that cannot write

    network: N
    checkpoint: Checkpoint
    path: Path  # of the checkpoint

    def __init_subclass__(cls) -> None:
        """A subclass names its network's class as `Method[Mine]`, or as `network = Mine`."""
        super().__init_subclass__()
        typed = [kind for base in vars(cls).get("__orig_bases__", ()) for kind in get_args(base)]
        if named := vars(cls).get("network") or next(iter(typed), None):
            cls.Network = named

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.device = recipe, CPU
        self.partners: Sequence[Self] = ()  # the rest of an ensemble that it leads
        self.lender: Self | None = None  # whose classifier gives it phrases

    def on(self, device: torch.device) -> Self:
        self.network, self.device = self.network.to(device), device
        return self

    @property
    def name(self) -> str:
        return self.path.stem if self.path.parent == shipped.FOLDER else str(self.path)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.checkpoint.vocabulary

    # Training

    @cached_property
    def config(self) -> Any:
        """The recipe's `model` section, as the network's `Config`."""
        values = {key: value for key, value in self.recipe.model.items() if key != "name"}
        return validated(self.Network.Config, values)

    def build(self, kind: FeatureKind, words: Sequence[str], inventory: Inventory | None = None) -> N:
        labels = len(kind.objects + kind.attributes)
        self.network = self.Network(
            self.config, Sizes(kind.width, kind.global_width, labels, len(words), inventory, words)
        )
        return self.network

    def view(self, dataset: Dataset, start: Checkpoint | None) -> Dataset:
        """The dataset as the stages are to read it. A checkpoint keeps its words, and gains the new ones."""
        if issubclass(self.Network.Config, GraphConfig):
            _check_graph(self.recipe.model["graph"], dataset)
        dataset = dataset.without_words(self.recipe.data.held_out)
        words = self.choose_vocabulary(dataset).words
        if start is not None:
            words = list(dict.fromkeys([*start.vocabulary.words, *words]))
        return dataset if words == dataset.vocabulary.words else dataset.with_vocabulary(Vocabulary(words))

    def choose_vocabulary(self, dataset: Dataset) -> Vocabulary:
        """The words that a model learns from a dataset."""
        return dataset.vocabulary

    def finetuning_rates(self, photos: int) -> dict[str, float]:
        """The stages that `finetune` trains again, with their learning rates. SCST needs more captions."""
        return {stage: FINETUNING_RATE for stage in self.usable_stages() if stage != "scst"}

    def inventory(self, dataset: Dataset, start: Checkpoint | None) -> Inventory | None:
        """The phrases and connectors that the network has classes for, if it learns from trees."""
        return choose_inventory(self.recipe, dataset, start) if self.reads_trees else None

    @property
    def reads_trees(self) -> bool:
        return any(stage.reads_trees for stage in self.stages.values())

    def usable_stages(self) -> list[str]:
        """Those of the recipe's that have something to train."""
        return self.recipe.stages

    def stages_through(self, last: str | None) -> list[str]:
        stages = self.usable_stages()
        if not stages or last not in (None, *stages):
            raise InputError(
                f"This recipe has no {last or 'usable'} stage. Its stages are: {', '.join(stages)}."
            )
        return stages[: stages.index(last) + 1] if last else stages

    def stages_after(self, start: Checkpoint, stages: list[str]) -> list[str]:
        """Those of `stages` that go on from a checkpoint, or the last of them if none is later than its."""
        order = list(self.stages)
        later = order[order.index(start.stage) + 1 :] if start.stage in order else order
        return [stage for stage in stages if stage in later] or stages[-1:]

    def check_stages(self, stages: Sequence[str], trained: set[str]) -> None:
        """`stages` are about to be trained, and `trained` has those and any that the model has had."""
        for first, part in (("phrases", "phrase classifier"), ("sentences", "dictionary")):
            if first in self.stages and "captioner" in stages and first not in trained:
                raise InputError(f"No stage would train the {part}. Add `{first}` to stages.")
        if "scst" in stages and (missing := self.missing(trained - {"scst"})):
            raise InputError(
                f"SCST needs a model that can already write. Add `{missing[0]}` to stages, or use --init."
            )

    def missing(self, trained: Collection[str]) -> list[str]:
        """The stages that a model still needs before it can write."""
        writing = [name for name, stage in self.stages.items() if stage.writes]
        return [] if any(name in trained for name in writing) else writing[:1]

    def seed(self, stage: str) -> int:
        offset = self.stages[stage].seed_offset
        if offset is None:
            offset = FIRST_FREE_OFFSET + list(self.stages).index(stage)
        return self.recipe.seed * 100 + offset

    def shared_weights(
        self,
    ) -> dict[str, Tensor]:
        """What `export` writes. A network that keeps training captions or photos must leave them out."""
        return self.checkpoint.weights

    # Captioning

    @classmethod
    def check_search(cls, decoding: DecodingSettings) -> None:
        decoding.check()

    def search_sections(self) -> list[str]:
        return ["decoding", *self.searches]

    def checked(self, request: Request, name: str, ensemble: bool = False) -> Request:
        """The request with its oracle spelled as in `oracles`. `name` is the model's, for a refusal."""
        self.check_options(request.options, name)
        if ensemble and not self.joins_ensembles:
            raise InputError(f"{name} is a kind of model that has no ensemble. Evaluate it alone.")
        if not request.oracle:
            return request
        if request.plans or request.phrases_from:
            raise InputError("An oracle leaves no place for --plans or --phrases-from. Give one of them.")
        if not self.oracles:
            raise InputError(f"{name} does not plan, so it cannot follow oracle plans.")
        for oracle in self.oracles:
            if request.oracle.lower().rstrip("s") == oracle.rstrip("s"):
                return replace(request, oracle=oracle)
        offered = " or ".join(f"`--oracle {oracle}`" for oracle in self.oracles)
        raise InputError(f"This model has no oracle {request.oracle!r}. Use {offered}.")

    def check_options(self, options: Collection[str], name: str) -> None:
        for option in options:
            if option not in self.options:
                flags = ", ".join(flag for own, (flag, _) in OPTIONS.items() if own in self.options)
                hint = f" It takes {flags}." if flags else ""
                raise InputError(f"{name} {OPTIONS[option][1]}.{hint}")

    def steer(self, picture: Picture, request: Request) -> Picture:
        """Fit what was typed to a picture, or raise NotThere. A notice is shown once for all pictures."""
        return picture

    def take_plan(self, picture: Picture, plan: Sequence[PlanStep]) -> list[PlanStep]:
        """The steps of a plan from a file that fit the picture. They become its `given`."""
        return list(plan)

    def with_words(
        self, picture: Picture, plan: Sequence[PlanStep], bans: Sequence[Words] = ()
    ) -> list[PlanStep]:
        """The plan, with a step of the method's own in place of each that points."""
        steps = list(plan)
        for at, step in enumerate(plan):
            if isinstance(step, Pointed) and step.box:
                there = self.things_at(picture, *step.box) if not step.label or self.plans_regions else []
                taken = {own.region for own in steps} - {None}
                free = [
                    own
                    for own in there
                    if own.region not in taken and not any(holds(own.words, ban) for ban in bans)
                ]
                if not (free or step.label):
                    raise NotThere(
                        f"Nothing can be named at {step} in {picture.id}. Type a word before the @."
                    )
                box = in_pixels(picture.regions, step.box) if len(step.box) == 4 else None
                found = free[0] if free else PlanStep(box=box)
                steps[at] = replace(found, label=step.label or " ".join(tokenize(found.label)))
        return steps

    def things_at(self, picture: Picture, *place: float) -> list[PlanStep]:
        """Steps for what is at a point, or in a box, as fractions of the image. The likeliest comes first."""
        image, kind = picture.regions, self.checkpoint.kind
        return [region_step(image, region, kind) for region in regions_at(image, *place) if kind.labelled]

    def oracle(self, dataset: Dataset, images: list[int], name: str) -> list[Any]:
        """Each image's `Picture.given` under one of `oracles`, or None where its references give nothing."""
        raise NotImplementedError

    def plan(self, regions: Regions, request: Request) -> Plans | None:
        """The plan that the network is to follow for each image, if it plans."""
        return None

    def caption(self, pictures: Sequence[Picture], request: Request) -> list[list[Caption]]:
        """Each of a batch of pictures' captions, best first."""
        return self.write([picture.regions for picture in pictures], request)

    def measure(
        self,
        dataset: Dataset,
        given: dict[int, Any],
        captions: Sequence[Caption],
        request: Request,
    ) -> Measures:
        """What a record holds besides its scores. `given` has each image, with what an oracle gave it."""
        return {}

    def learnt_text(self, dataset: Dataset) -> Iterable[Sequence[str]]:
        """The captions that it is known to have learnt from, besides the dataset's training references."""
        return ()

    def draw(self, picture: Picture, caption: Caption) -> Panel:
        return plan_panel(self.name, self.lexicon, picture.regions, caption)

    @torch.no_grad()
    def write(
        self,
        images: Sequence[ImageFeatures],
        request: Request = UNSTEERED,
        given: Plans | None = None,
        wanted: InOrder | None = None,
    ) -> list[list[Caption]]:
        """Search for each image's `request.count` best captions, which are held to any `wanted` words.

        It and each of its partners follows its own plan, unless one is `given`.
        """
        members: list[Method] = [self, *self.partners]
        steppers, followed = [], []
        for member in members:
            network, regions = member.network, member.regions(images)
            plans = member.plan(regions, request) if given is None else member.on_device(given)
            steppers.append(network.stepper(network.encode(regions, plans), member.recipe.data.max_words))
            followed.append([[] for _ in images] if plans is None else plans.regions.tolist())
        stepper = self.banning(Ensemble(steppers) if self.partners else steppers[0], request.bans)
        max_words = min(member.recipe.data.max_words for member in members)
        names, results = [image.id for image in images], []
        found = search(stepper, self.recipe.decoding, max_words, request.count, names, wanted).tolist()
        for image, captions, steps in zip(images, found, followed[0], strict=True):
            plan = [
                region_step(image, region, self.checkpoint.kind) for region in steps if region != NO_REGION
            ]
            texts = filter(None, map(self.vocabulary.decode, captions))
            results.append([Caption(image.id, text, plan) for text in texts])
        return results

    # What captioning is built from

    @contextmanager
    def computing(self) -> Iterator[None]:
        with torch.no_grad(), computing_in(self.recipe.precision, self.device):
            yield

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.checkpoint.kind.objects, self.checkpoint.synonyms)

    @cached_property
    def forms(self) -> dict[str, list[int]]:
        """The ids of the vocabulary's words, by their singular."""
        forms = defaultdict(list)
        for i, word in list(enumerate(self.vocabulary.words))[len(SPECIALS) :]:
            forms[singular(word)].append(i)
        return dict(forms)

    @cached_property
    def roots(self) -> Tensor:
        """[V] each word's id, or that of the first of its forms."""
        first = {i: ids[0] for ids in self.forms.values() for i in ids}
        return self.on_device(torch.tensor([first.get(i, i) for i in range(len(self.vocabulary.words))]))

    def banning(self, stepper: Stepper, bans: Sequence[Sequence[str]]) -> Stepper:
        """The stepper without `bans`. One with a word that the model does not know cannot be broken."""
        if not bans:
            return stepper
        ids = [[self.forms.get(singular(word), []) for word in ban] for ban in bans]
        known = [ban for ban in ids if all(ban)]
        if self.forms.keys() <= {singular(ban[0]) for ban in bans if len(ban) == 1}:
            raise InputError("Every word that the model knows is banned. Ban fewer.")
        return Banning(stepper, known) if known else stepper

    @property
    def writes(self) -> bool:
        return not self.missing(self.checkpoint.trained_stages)

    def check_writes(self) -> None:
        if missing := self.missing(self.checkpoint.trained_stages):
            raise InputError(f"{self.path} cannot write captions yet. Train its {' and '.join(missing)} too.")

    def picture(self, dataset: Dataset, image: int) -> Picture:
        """Of a dataset that is already viewed as this model reads it."""
        return Picture(dataset.images[image].id, dataset.stored(image, with_patches=not self.plans_regions))

    def pictures(self, dataset: Dataset, images: Sequence[int]) -> list[Picture]:
        """Of stored images, with their references."""
        dataset = self.checkpoint.view(dataset)
        return [replace(self.picture(dataset, i), references=dataset.images[i].references) for i in images]

    def regions(self, images: Sequence[ImageFeatures]) -> Regions:
        return self.on_device(Regions.of(images, self.checkpoint.kind, self.checkpoint.scaling))

    def on_device(self, tensors: Any) -> Any:
        return apply_to_collection(tensors, (Tensor, Plans, Captions), lambda part: part.to(self.device))


def _check_graph(graph: str, dataset: Dataset) -> None:
    if graph == "scene" and dataset.relations is None:
        raise InputError(
            f"model.graph is scene, but {dataset.folder} was made without `prepare --scene-graphs`."
        )
    if graph == "spatial" and not dataset.stored(0).boxes.any():
        raise InputError(f"model.graph is spatial, but the features of {dataset.folder} have no boxes.")
    if graph == "spatial" and dataset.relations is not None:
        say("The dataset has scene graphs, which the model reads only with model.graph=scene.")
