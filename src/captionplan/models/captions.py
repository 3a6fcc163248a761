"""What a method is given and gives back: pictures, the steps of a plan, and captions."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import dropwhile
from typing import Any

import numpy as np

from captionplan.runtime.errors import InputError
from captionplan.text.tokens import as_text, as_words, tokenize
from captionplan.vision.image import FeatureKind, ImageFeatures, overlaps
from captionplan.vision.photos import Photo

# A plan as people see it and type it: `dog,grass`, `#0,#4`, `@0.1:0.5:0.4:0.9`, or a result's steps.

MAX_THINGS, MAX_WORDS = 6, 4  # in a plan that the caption is held to, and in a thing's name

_FILLERS = frozenset(
    {"a", "an", "the", "and", "then", "some", "my", "our", "your", "his", "her", "its", "their"}
)


@dataclass(frozen=True)
class PlanStep:
    """As it is typed, a step has only its label, or its region, or those two."""

    label: str = ""  # the region's best, or what a person typed
    box: list[float] | None = None  # x1, y1, x2, y2 in pixels, or as fractions if the size is unknown
    region: int | None = None  # its number in the image, from 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "label", as_text(self.label))

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(as_words(self.label))

    def __str__(self) -> str:
        return self.label if self.region is None else f"{self.label} #{self.region}".lstrip()


@dataclass(frozen=True)
class ScoredStep(PlanStep):
    """A step from a method that can tell how sure it is."""

    confidence: float = 1.0  # from 0 to 1, that a caption of the photo would name it

    def __str__(self) -> str:
        return f"{self.label} ({self.confidence:.2f})"


@dataclass(frozen=True)
class Pointed(PlanStep):
    """A place that a person gave, perhaps with its word. `box` is in fractions, and a point has two."""

    def __str__(self) -> str:
        return f"{self.label}@{':'.join(f'{edge:g}' for edge in self.box or ())}"


TypedPlan = str | Sequence[str | int | PlanStep]


def read_plan(plan: TypedPlan) -> list[PlanStep]:
    """A plan may be longer than MAX_THINGS only as an order of regions, as a `full` plan is."""
    if not isinstance(plan, Sequence):
        raise InputError(f"A plan is a list of things in order, not {type(plan).__name__}.")
    steps = []
    # None is the `region` of an earlier result's step that had no place.
    for part in [plan] if isinstance(plan, str) else [part for part in plan if part is not None]:
        if isinstance(part, PlanStep):
            box = part.box if isinstance(part, Pointed) else None
            steps.append(replace(part, label=" ".join(tokenize(part.label)), box=box))
        else:
            steps += map(_typed_step, _entries(str(part)))
    numbers = [step.region for step in steps if step.region is not None]
    if not steps or (len(steps) > MAX_THINGS and len(numbers) < len(steps)):
        raise InputError(f"A plan names from 1 to {MAX_THINGS} things, as in dog,grass, not {len(steps)}.")
    if len(set(numbers)) < len(numbers):
        raise InputError(f"The plan {','.join(map(str, steps))} has a region twice. Name each once.")
    return steps


def _entries(text: str) -> Iterator[str]:
    """Regions' numbers need no comma between them."""
    for entry in map(str.strip, re.split(r"[,;>\t\n]|->", text)):
        if re.fullmatch(r"#?[0-9]+(\s+#?[0-9]+)*", entry):
            yield from entry.split()
        elif entry:
            yield from re.sub(r"(#[0-9]+) +(?=#?[0-9])", r"\1,", entry).split(",")


def _typed_step(entry: str) -> PlanStep:
    """A number is a region's when it is alone or follows `#`. So `bus 42` is two words."""
    if pointed := re.fullmatch(r"([^@]*)@\s*([-+.0-9][^@]*)", entry):
        return Pointed(_typed_step(pointed[1]).label if pointed[1].strip() else "", _place(pointed[2]))
    numbered = re.fullmatch(r"(?:([^#]*)#\s*)?([0-9]{1,6})", entry)
    words, region = (numbered[1] or "", int(numbered[2])) if numbered else (entry, None)
    words = re.sub(r" \([01]\.[0-9]{2}\)$", "", words)  # a confidence, as `caption` prints it
    name = list(dropwhile(_FILLERS.__contains__, tokenize(words)))
    if len(name) > MAX_WORDS or "#" in words or not (numbered or any(map(str.isalpha, "".join(name)))):
        raise InputError(
            f"Each thing in a plan is a region's number, or from 1 to {MAX_WORDS} words, not {entry[:60]!r}."
        )
    return PlanStep(" ".join(name), region=region)


def _place(text: str) -> list[float]:
    try:
        place = list(map(float, text.split(":")))
    except ValueError:
        place = []
    is_ordered = len(place) == 2 or (len(place) == 4 and place[0] < place[2] and place[1] < place[3])
    if not (is_ordered and all(0 <= edge <= 1 for edge in place)):
        raise InputError(
            f"A place is @left:top:right:bottom or @x:y, in fractions from 0 to 1, not @{text[:60]}."
        )
    return place


def in_pixels(image: ImageFeatures, box: Sequence[float]) -> list[float]:
    """As a step has it."""
    if not image.size.all():
        return [round(float(edge), 4) for edge in box]
    return [round(float(edge) * side, 1) for edge, side in zip(box, image.size.tolist() * 2, strict=True)]


def in_fractions(image: ImageFeatures, box: list[float] | None) -> list[float] | None:
    sides = image.size.tolist() * 2 if image.size.all() else [1] * 4
    return box and [min(edge / side, 1) for edge, side in zip(box, sides, strict=True)]


def region_step(image: ImageFeatures, region: int, kind: FeatureKind) -> PlanStep:
    box = image.boxes[region]
    return PlanStep(
        kind.best_label(image, region), in_pixels(image, box.tolist()) if box.any() else None, region
    )


def all_regions(image: ImageFeatures, kind: FeatureKind) -> list[PlanStep]:
    return [region_step(image, region, kind) for region in range(len(image.boxes))]


def regions_at(image: ImageFeatures, *place: float) -> list[int]:
    """Those that overlap a box, the most first, or that hold a point, the small and centred ones first."""
    if len(place) == 4:
        fits = overlaps(image.boxes, np.array([place]))[:, 0]
        return [region for region in np.argsort(-fits, kind="stable").tolist() if fits[region]]
    x, y = place
    reach = {
        region: math.hypot(max(x - left, right - x), max(y - top, bottom - y))
        for region, (left, top, right, bottom) in enumerate(image.boxes.tolist())
        if left <= x <= right and top <= y <= bottom
    }
    return sorted(reach, key=reach.__getitem__)


# What a method is given, a picture, and what it gives back, a caption.

Lookout = Callable[[str], ImageFeatures | None]  # the region in which a backbone finds a thing


@dataclass(frozen=True)
class Picture:
    id: str | int  # a photo's path, or the id that the caption file gave
    regions: ImageFeatures
    photo: Photo | None = None
    references: Sequence[str] = ()  # for showing. A method never reads them
    look_for: Lookout | None = None  # where there is a photo to look in
    given: Any = None  # what `Method.steer` or `Method.oracle` has for the caption to follow
    notes: dict[str, Any] = field(
        default_factory=dict, repr=False, compare=False
    )  # that a method keeps of it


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
    unsure: bool = False  # whether its method takes it for a guess
    names: Sequence[str] = ()  # in it, each as it is to be spelt

    def __post_init__(self) -> None:
        object.__setattr__(self, "caption", as_text(self.caption))

    @property
    def words(self) -> list[str]:
        """As a vocabulary has them."""
        return as_words(self.caption)

    def as_json(self) -> dict[str, Any]:
        unused = ["completeness", "phrases", "tree"] if self.tree is None else ["plan"]
        return {
            key: value for key, value in asdict(self).items() if key not in (*unused, "spellings", "names")
        }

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
