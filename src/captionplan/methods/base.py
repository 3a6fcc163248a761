"""`Method`: all that the commands know about a paper. This base class serves any captioner."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor, nn

from captionplan.data.batch import Plans, Regions
from captionplan.data.checkpoint import Checkpoint
from captionplan.data.dataset import Dataset
from captionplan.data.inventory import Inventory
from captionplan.data.vocabulary import Vocabulary
from captionplan.decoding.search import DecodingSettings
from captionplan.errors import InputError
from captionplan.methods.captions import Caption, Picture
from captionplan.methods.drawing import plan_panel
from captionplan.methods.inventory import choose_inventory
from captionplan.methods.model import TrainedModel
from captionplan.methods.request import OPTIONS, Request
from captionplan.methods.settings import Recipe
from captionplan.methods.steps import PlanStep, region_step, regions_at
from captionplan.methods.writing import write_captions
from captionplan.models.captioner import Sizes
from captionplan.models.layers.config import GraphConfig
from captionplan.plugins import Deferred
from captionplan.progress import say
from captionplan.reports.cards import Panel

if TYPE_CHECKING:
    from captionplan.stages.stage import Stage

Measures = dict[str, dict[str, float]]  # groups of named figures

FIRST_FREE_OFFSET = 10  # for stages that declare no seed offset
FINETUNING_RATE = 5e-4


class Method:
    """An instance is the method as one recipe sets it up."""

    network: ClassVar[Any]  # an nn.Module class with a `Config` dataclass, built as `network(config, sizes)`
    # Deferred, since captioning starts several times as fast without Lightning. A plain dict will do too.
    stages: ClassVar[Mapping[str, type["Stage[Any]"]]] = Deferred(
        captioner="captionplan.stages.captioner:CaptionerStage", scst="captionplan.stages.scst:SCSTStage"
    )
    searches: ClassVar[dict[str, type]] = {}  # sections that, like `decoding`, can change after training
    defaults: ClassVar[dict[str, Any]] = {}  # by dotted key, where they are not the sections' own

    options: frozenset[str] = frozenset()  # the fields of a Request that it accepts, among OPTIONS
    oracles: tuple[str, ...] = ()  # what it can be given from the references
    joins_ensembles = True
    measures_before_writing = False  # whether `evaluate` has something to report of a model that cannot write

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    # Training

    def build(self, sizes: Sizes) -> nn.Module:
        config = {key: value for key, value in self.recipe.model.items() if key != "name"}
        return self.network(self.network.Config(**config), sizes)

    def view(self, dataset: Dataset, start: Checkpoint | None) -> Dataset:
        """The dataset as the stages are to read it. A checkpoint keeps its words, and gains the new ones."""
        if issubclass(self.network.Config, GraphConfig):
            _check_graph(self.recipe.model["graph"], dataset)
        dataset = dataset.without_words(self.recipe.data.held_out)
        words = self.vocabulary(dataset).words
        if start is not None:
            words = list(dict.fromkeys([*start.vocabulary.words, *words]))
        return dataset if words == dataset.vocabulary.words else dataset.with_vocabulary(Vocabulary(words))

    def vocabulary(self, dataset: Dataset) -> Vocabulary:
        """The words that a model learns from a dataset."""
        return dataset.vocabulary

    def finetuning_rates(self) -> dict[str, float]:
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

    def shared_weights(self, model: TrainedModel) -> dict[str, Tensor]:
        """What `export` writes. A network that keeps training captions or photos must leave them out."""
        return model.checkpoint.weights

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
        if request.plans or request.lender:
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

    def steer(self, model: TrainedModel, picture: Picture, request: Request) -> Picture:
        """Fit what was typed to a picture, or raise NotThere. A notice is shown once for all pictures."""
        return picture

    def take_plan(self, model: TrainedModel, picture: Picture, plan: Sequence[PlanStep]) -> list[PlanStep]:
        """The steps of a plan from a file that fit the picture. They become its `given`."""
        return list(plan)

    def things_at(self, model: TrainedModel, picture: Picture, x: float, y: float) -> list[PlanStep]:
        """Steps for what is at a place, which is in fractions of the image. The likeliest comes first."""
        image, kind = picture.regions, model.checkpoint.kind
        return [region_step(image, region, kind) for region in regions_at(image, x, y) if kind.labelled]

    def oracle(self, model: TrainedModel, dataset: Dataset, images: list[int], name: str) -> list[Any]:
        """Each image's `Picture.given` under one of `oracles`, or None where its references give nothing."""
        raise NotImplementedError

    def plan(self, model: TrainedModel, regions: Regions, request: Request) -> Plans | None:
        """The plan that the network is to follow for each image, if it plans."""
        return None

    def caption(
        self, models: Sequence[TrainedModel], pictures: Sequence[Picture], request: Request
    ) -> list[list[Caption]]:
        """Each of a batch of pictures' captions, best first. Several models are an ensemble."""
        return write_captions(models, [picture.regions for picture in pictures], request)

    def measure(
        self,
        models: Sequence[TrainedModel],
        dataset: Dataset,
        given: dict[int, Any],
        captions: Sequence[Caption],
        request: Request,
    ) -> Measures:
        """What a record holds besides its scores. `given` has each image, with what an oracle gave it."""
        return {}

    def learnt_text(self, model: TrainedModel, dataset: Dataset) -> Iterable[Sequence[str]]:
        """The captions that it is known to have learnt from, besides the dataset's training references."""
        return ()

    def draw(self, model: TrainedModel, picture: Picture, caption: Caption) -> Panel:
        return plan_panel(model, picture.regions, caption)


def _check_graph(graph: str, dataset: Dataset) -> None:
    if graph == "scene" and dataset.relations is None:
        raise InputError(f"model.graph is scene, but {dataset.folder} was prepared without --scene-graphs.")
    if graph == "spatial" and not dataset.stored(0).boxes.any():
        raise InputError(f"model.graph is spatial, but the features of {dataset.folder} have no boxes.")
    if graph == "spatial" and dataset.relations is not None:
        say("The dataset has scene graphs, which the model reads only with model.graph=scene.")
