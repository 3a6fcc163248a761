"""What a method is given, a picture, and what it gives back, a caption."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from captionplan.data.image import ImageFeatures
from captionplan.data.tokenizer import as_text, as_words
from captionplan.ingest.photos import Photo
from captionplan.methods.steps import PlanStep

Lookout = Callable[[str], ImageFeatures | None]  # the region in which a backbone finds a thing


@dataclass(frozen=True)
class Picture:
    id: str | int  # a photo's path, or the id that the caption file gave
    regions: ImageFeatures
    photo: Photo | None = None
    references: Sequence[str] = ()  # for showing. A method never reads them
    look_for: Lookout | None = None  # where there is a photo to look in
    given: Any = None  # what `Method.steer` or `Method.oracle` has for the caption to follow


@dataclass(frozen=True)
class StartingPhrase:
    text: str
    probability: float
    used: bool  # in this caption


@dataclass(frozen=True)
class Caption:
    """One that is written word by word may have a plan. One that is composed has phrases and a tree."""

    image: str | int
    caption: str  # as people write it, whether it is given so or as a vocabulary's words
    plan: list[PlanStep] = field(default_factory=list)
    completeness: float | None = None
    phrases: list[StartingPhrase] = field(default_factory=list)  # the pool that it was made from
    tree: dict[str, Any] | None = None  # `text`, `probability`, and for a merge `left`, `connector`, `right`
    spellings: dict[str, str] = field(default_factory=dict)  # of the words that were typed with capitals

    def __post_init__(self) -> None:
        object.__setattr__(self, "caption", as_text(self.caption))

    @property
    def words(self) -> list[str]:
        """As a vocabulary has them."""
        return as_words(self.caption)

    def as_json(self) -> dict[str, Any]:
        unused = ["completeness", "phrases", "tree"] if self.tree is None else ["plan"]
        return {key: value for key, value in asdict(self).items() if key not in (*unused, "spellings")}

    def as_recorded(self) -> dict[str, Any]:
        entry = {"image_id": self.image, "caption": self.caption}
        if self.tree is None:
            return entry | {"plan": [step.label for step in self.plan]}
        return entry | {"phrases": [phrase.text for phrase in self.phrases], "brackets": self.outline()}

    def outline(self) -> str:
        """The plan or the tree on one line: `dog > grass`, or `[[a dog] runs on [the grass]]`."""
        return " > ".join(step.label for step in self.plan) if self.tree is None else _brackets(self.tree)


def _brackets(node: dict[str, Any]) -> str:
    if "connector" not in node:
        return f"[{node['text']}]"
    left, right = (node[side] and _brackets(node[side]) for side in ("left", "right"))
    return f"[{' '.join(filter(None, [left, node['connector'], right]))}]"
