"""What a network is: the captioner and planner protocols, and the recipe keys that networks share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable

from torch import Tensor

from captionplan.data.batch import Captions, Plans, Regions
from captionplan.data.inventory import Inventory
from captionplan.models.layers.transformer import LayerSizes
from captionplan.models.search.stepper import Stepper
from captionplan.runtime.errors import InputError
from captionplan.runtime.settings import bounded

# The captioner protocol: all that the XE and SCST stages, and decoding, know about a model.
# A captioner is an `nn.Module` with these methods, built as `Net(config, sizes)`, where `config` is an
# instance of the dataclass `Net.Config`, filled from the recipe's `model` section.
# One with a loss of its own may also have `penalised_logits(memory, captions)`, which gives `word_logits` and
# a sum over those words that cross-entropy training adds.


@dataclass(frozen=True)
class Sizes:
    """What the data decides about a network."""

    features: int
    global_feature: int
    labels: int  # objects and attributes together; 0 if the features have none
    vocabulary: int
    inventory: Inventory | None = None  # CompCap's classes
    words: Sequence[str] = ()  # the vocabulary's, by id


@runtime_checkable
class Captioner(Protocol):
    def encode(self, regions: Regions, plans: Plans | None = None) -> Any:
        """Whatever the model needs to remember about the images.

        A model that plans makes its own plan for each image, unless it is given `plans`, and then caption
        `i` follows plan `i`. Other models ignore `plans`.
        """

    def word_logits(self, memory: Any, captions: Captions) -> Tensor:
        """Teacher forcing: logits [words, V] for `captions.words[captions.words != PAD]`."""

    def stepper(self, memory: Any, max_words: int) -> Stepper:
        """A fresh decoder with a row for each image. Plans given to `encode` are one an image."""


Network = Captioner  # its name in `captionplan.extend`


def stages_of(model: object) -> tuple[str, ...]:
    """The stages that can train a model or its class. A part with a stage's name is left to that stage."""
    return getattr(model, "stages", ("captioner", "scst"))


# The planner protocol, for HS-PLAN's `model.planner`. See docs/extending.md.


class Planner(Protocol):
    """A function, or an `nn.Module` that is built as `Planner(sizes)` and learns.

    One that learns may have `loss(regions, plans)`, which gives a loss for each of the references' plans.
    """

    def __call__(self, regions: Regions) -> Tensor:
        """[B, N] a score for each region. The plan is the regions above 0, the highest first."""


# The recipe keys that several captioners share.


@dataclass(frozen=True)
class BasicConfig:
    width: int = bounded(512, 2, 8192)
    dropout: float = bounded(0.1, 0, 0.95)
    feature_dropout: float = bounded(0.1, 0, 0.95)


@dataclass(frozen=True)
class RegionConfig(BasicConfig):
    # Inputs that none of the papers uses.
    boxes: bool = False  # each region's box and detector confidence
    global_feature: bool = False


@dataclass(frozen=True)
class GraphConfig(RegionConfig):
    graph: Literal["spatial", "scene"] = "spatial"  # made from the boxes, or the dataset's scene graphs


@dataclass(frozen=True)
class MultiHeadConfig(RegionConfig):
    heads: int = bounded(8, 1)
    encoder_layers: int = bounded(3, 0, 48)

    def __post_init__(self) -> None:
        check_heads(self.width, self.heads)


@dataclass(frozen=True)
class TransformerConfig(MultiHeadConfig):
    feed_forward: int = bounded(2048, 1, 32768)
    decoder_layers: int = bounded(3, 1, 48)

    @property
    def layer(self) -> LayerSizes:
        return LayerSizes(self.width, self.heads, self.feed_forward, self.dropout)


def check_heads(width: int, heads: int) -> None:
    if width % 2 or (heads > 0 and width % heads):
        raise InputError(f"model.width ({width}) must be even and a multiple of model.heads ({heads}).")
