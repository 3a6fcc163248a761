"""The captioner protocol: all that the XE and SCST stages, and decoding, know about a model.

A captioner is an `nn.Module` with these methods, built as `Model(config, sizes)`, where `config` is an
instance of the dataclass `Model.Config`, filled from the recipe's `model` section.

One with a loss of its own may also have `penalised_logits(memory, captions)`, which gives `word_logits` and
a sum over those words that cross-entropy training adds.
"""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from captionplan.data.batch import Captions, Plans, Regions
from captionplan.data.inventory import Inventory
from captionplan.decoding.stepper import Stepper


@dataclass(frozen=True)
class Sizes:
    """What the data decides about a network."""

    features: int
    global_feature: int
    labels: int  # objects and attributes together; 0 if the features have none
    vocabulary: int
    inventory: Inventory | None = None  # CompCap's classes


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
