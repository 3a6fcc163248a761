"""From the `model.name` in a recipe to its method. Nothing else outside a method's folder names a paper."""

from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from captionplan import shipped
from captionplan.models.baselines.aat import AAT
from captionplan.models.baselines.adapatt import AdapAtt
from captionplan.models.baselines.aoanet import AoANet
from captionplan.models.baselines.att2in import Att2in
from captionplan.models.baselines.eta import ETA
from captionplan.models.baselines.gcn_lstm import GcnLstm
from captionplan.models.baselines.lstm_a5 import LstmA5
from captionplan.models.baselines.nic import NIC
from captionplan.models.baselines.sgae import SGAE
from captionplan.models.baselines.transformer import Transformer
from captionplan.models.baselines.updown import UpDown
from captionplan.models.captioner import Captioner, stages_of
from captionplan.models.captions import ScoredStep
from captionplan.models.compcap.method import CompCapMethod
from captionplan.models.hsplan.method import HSPlanMethod
from captionplan.models.method import Method
from captionplan.models.recipe import Recipe
from captionplan.models.request import UNSTEERED, Request
from captionplan.models.wordplan.method import WordPlanMethod
from captionplan.runtime.errors import InputError
from captionplan.runtime.plugins import LazyClasses, resolve
from captionplan.runtime.progress import say
from captionplan.vision.image import FeatureKind


class Shipped(NamedTuple):
    reads: str  # its backbone
    stage: str  # its last


METHODS: dict[str, type[Method]] = {
    "hsplan": HSPlanMethod,
    "compcap": CompCapMethod,
    "wordplan": WordPlanMethod,
}
BASELINES = {
    "nic": NIC,
    "att2in": Att2in,
    "adapatt": AdapAtt,
    "updown": UpDown,
    "lstm-a5": LstmA5,
    "transformer": Transformer,
    "aoanet": AoANet,
    "gcn-lstm": GcnLstm,
    "sgae": SGAE,
    "eta": ETA,
    "aat": AAT,
}
MODELS: dict[str, Any] = METHODS | BASELINES

DEFAULT_MODEL = "hsplan"  # of a recipe that names none
SHIPPED_MODELS = {  # best first
    "wordplan": Shipped(reads="siglip2", stage="captioner"),
    "hsplan": Shipped(reads="owlvit", stage="scst"),
    "compcap": Shipped(reads="owlvit", stage="completeness"),
}
PLANS_REGIONS = "hsplan"  # the shipped model whose regions a typed number stands for
DEMO_RECIPES = ("hsplan-tiny", "compcap-tiny")

FIRST_STAGES = LazyClasses(  # which any network may have
    phrases="captionplan.models.stages.phrases:PhrasesStage",
    sentences="captionplan.models.stages.sentences:SentencesStage",
)
STAGES = tuple(dict.fromkeys(chain(CompCapMethod.stages, *(method.stages for method in METHODS.values()))))


def own_name(name: str) -> str:
    return name if ":" in name else name.lower()


def method_of(recipe: Recipe) -> Method:
    return method_class(recipe.model["name"])(recipe)


def method_class(name: str) -> type[Method]:
    """One of MODELS, or a `Method` or a captioner from outside the package, as `package.module:Class`."""
    found = resolve("model.name", name, MODELS)
    if isinstance(found, type) and issubclass(found, Method):
        if name.casefold() not in METHODS:
            _check_method(name, found)
        return found
    if not (_is_network(found) and issubclass(found, Captioner)):
        raise InputError(
            f"{name} needs to be a Method, or an nn.Module with Config, encode, word_logits and stepper."
        )
    return _method_for(found)


def shipped_model(
    request: Request = UNSTEERED,
    features: FeatureKind | None = None,
    changes: Sequence[str] = (),
    regions: bool = False,
    stage: str | None = None,
) -> Path:
    """The one to use if none is named: the first that can do what is asked.

    `features` are those of stored images, `changes` are to its search, and `regions` asks for their numbers.
    `stage` is the last that it has to have had.
    """
    sections = {change.partition(".")[0] for change in changes}
    searched = {name for name in SHIPPED_MODELS if sections & METHODS[name].searches.keys()}
    numbered = any(step.region is not None and not isinstance(step, ScoredStep) for step in request.plan)
    wishes = [
        {name for name in SHIPPED_MODELS if METHODS[name].options.issuperset(request.options)},
        searched,
        {
            name
            for name, model in SHIPPED_MODELS.items()
            if features and model.reads == features.source["name"]
        },
        {PLANS_REGIONS} if regions or numbered else set(),
        {name for name, model in SHIPPED_MODELS.items() if stage == model.stage},
    ]
    able = list(SHIPPED_MODELS)
    for wish in wishes:
        able = [name for name in able if name in wish] or able
    if numbered and able[0] == PLANS_REGIONS:
        say(f"The plan has a region's number, so it goes to {PLANS_REGIONS}. --regions lists that model's.")
    return shipped.path(able[0])


@cache
def _method_for(network: type) -> type[Method]:
    """That of the paper's network that it extends, or else the base class, with the stages that it lists."""
    base = next((method for method in METHODS.values() if issubclass(network, method.Network)), Method)
    offered, wanted = {**FIRST_STAGES, **Method.stages, **base.stages}, stages_of(network)
    if unknown := [stage for stage in wanted if stage not in offered]:
        raise InputError(
            f"{network.__name__}.stages has {unknown[0]!r}, but may have only {', '.join(offered)}. "
            "A stage of your own goes in the `stages` of a Method. See docs/extending.md."
        )
    stages = {stage: offered[stage] for stage in wanted}
    return type(f"{network.__name__}Method", (base,), {"network": network, "stages": stages})


def _is_network(found: Any) -> bool:
    is_module = isinstance(found, type) and issubclass(found, nn.Module)
    return is_module and is_dataclass(getattr(found, "Config", None))


def _check_method(name: str, method: type[Method]) -> None:
    from captionplan.models.stages.stage import Stage  # Lightning is slow to import

    if not _is_network(getattr(method, "Network", None)):
        raise InputError(f"{name}.network needs to be an nn.Module class with a Config dataclass.")
    if not isinstance(method.stages, Mapping) or not method.stages:
        raise InputError(
            f'{name}.stages needs to be a dict of stages, as in {{"captioner": CaptionerStage}}.'
        )
    for stage, module in method.stages.items():
        if not (isinstance(module, type) and issubclass(module, Stage)):
            raise InputError(f"{name}'s stage {stage!r} needs to be a subclass of Stage.")
        if not stage.isidentifier() or stage in (
            *dir(Recipe),
            *Recipe.__annotations__,
            "records",
            "captions",
        ):
            raise InputError(f"{name} cannot have a stage named {stage!r}. Use another plain word.")
