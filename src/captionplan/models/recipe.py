"""A recipe as values. `training/recipes.py` reads one from its files."""

from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

from lightning_utilities import apply_to_collection

from captionplan.models.search.decoding import DecodingSettings
from captionplan.models.stages.scored_by import ScoringSettings
from captionplan.runtime.errors import InputError
from captionplan.runtime.hardware import Precision
from captionplan.runtime.settings import bounded
from captionplan.runtime.wandb_runs import LoggingSettings
from captionplan.text.tokens import tokenize


@dataclass(frozen=True)
class DataSettings:
    max_words: int = bounded(20, 1, 500)  # longer references are cut for training, never for scoring
    standardize: bool = True  # give each feature dimension mean 0 and spread 1 on the training split
    workers: int = bounded(0, 0, 128)
    held_out: list[str] = field(default_factory=list)  # no image with such a word in a caption is trained on

    def __post_init__(self) -> None:
        for word in self.held_out:
            if not isinstance(word, str) or tokenize(word) != [word]:
                raise InputError(f"data.held_out takes single words in lower case, not {word!r}.")


@dataclass(frozen=True)
class Recipe:
    """Each method has a subclass, which adds a section for each of its stages and searches."""

    defaults: ClassVar[dict[str, Any]]  # as `whole` gives them

    seed: int = bounded(0, 0, 2**32 - 1)
    stages: list[str] = field(default_factory=list)  # by default, all of the model's
    backbone: str = ""  # that it was tuned for, if features from another would not do
    precision: Precision = "auto"
    checkpoint_seconds: float = bounded(300.0, 0)  # between saves within an epoch
    callbacks: list[Any] = field(default_factory=list)  # for every stage, before its own
    data: DataSettings = field(default_factory=DataSettings)
    model: dict[str, Any] = field(default_factory=dict)  # `name`, and the fields of that model's Config
    decoding: DecodingSettings = field(default_factory=DecodingSettings)
    scoring: ScoringSettings = field(default_factory=ScoringSettings)
    logging: LoggingSettings = field(default_factory=LoggingSettings)
    # No key. From each text that an environment variable gave to the `${oc.env:NAME}` that stood for it.
    references: dict[str, str] = field(default_factory=dict, repr=False)

    def section(self, name: str) -> Any:
        return getattr(self, name)

    def whole(self) -> dict[str, Any]:
        """Every key, as plain values. A checkpoint stores them, once they are `shared`."""
        return {key: value for key, value in asdict(self).items() if key != "references"}

    def shared(self, values: Any) -> Any:
        """Plain values of this recipe's, without any text from the environment."""
        return apply_to_collection(values, str, lambda text: self.references.get(text, text))
