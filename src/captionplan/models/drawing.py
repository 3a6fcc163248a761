"""From a caption and its plan to what is drawn of them: which words name which regions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from captionplan.data.oracle import RegionFinder
from captionplan.models.captions import Caption, in_fractions
from captionplan.text.lexicon import Lexicon, singular
from captionplan.text.tokens import as_words
from captionplan.vision.image import ImageFeatures

MARKS = 8  # steps, and as many other regions. A `full` plan lists every region


@dataclass(frozen=True)
class Mark:
    """A region on the drawing."""

    region: int | None  # None for a step that is nowhere in particular
    label: str
    box: list[float] | None  # as fractions of the image
    weights: list[tuple[str, float]] = field(default_factory=list)  # over its label words (HS-PLAN Eq 3)


@dataclass(frozen=True)
class Panel:
    model: str
    words: list[tuple[str, int | None]]  # the caption's, each with its place among `steps` and then `others`
    steps: list[Mark] = field(default_factory=list)
    others: list[Mark] = field(default_factory=list)  # named by the caption, and not planned
    phrases: list[tuple[str, float, bool]] = field(default_factory=list)  # with whether each was used
    tree: dict[str, Any] | None = None
    score: float | None = None
    steered: bool = False  # whether a person typed its plan or its phrases

    @property
    def boxes(self) -> list[tuple[int, list[float]]]:
        """With their places among the marks. The largest comes first, so that the pointer can reach all."""
        boxes = [(place, mark.box) for place, mark in enumerate(self.steps + self.others) if mark.box]
        return sorted(boxes, key=lambda pair: -(pair[1][2] - pair[1][0]) * (pair[1][3] - pair[1][1]))


def plan_panel(name: str, lexicon: Lexicon, image: ImageFeatures, caption: Caption) -> Panel:
    if not caption.plan:
        return Panel(name, [(caption.caption, None)])
    steps = [Mark(step.region, step.label, in_fractions(image, step.box)) for step in caption.plan[:MARKS]]
    words = caption.words
    links = dict(_planned_words(lexicon, words, steps))
    regions = [step.region for step in steps]
    named = _other_words(lexicon, image, words, links, steps) if set(regions) != {None} else ()
    for span, region in sorted(named, key=_from_the_end):
        if region not in regions and len(regions) < len(steps) + MARKS:
            regions.append(region)
        if region in regions:
            links[span] = regions.index(region)
    others = [Mark(region, "", box_of(image, region)) for region in regions[len(steps) :]]
    return Panel(name, _pieces(caption.caption, links), steps, others)


def _pieces(text: str, links: dict[range, int]) -> list[tuple[str, int | None]]:
    """A space goes between pieces, so "dog's" is one, with the mark of "dog"."""
    spans = {position: span for span in links for position in span}
    pieces: list[tuple[str, int | None]] = []
    end, last = 0, None
    for piece in text.split():
        start, end = end, end + len(as_words(piece))
        span = next((spans[position] for position in range(start, end) if position in spans), None)
        if span is not None and span == last:
            piece = f"{pieces.pop()[0]} {piece}"
        pieces.append((piece, None if span is None else links[span]))
        last = span
    return pieces


def box_of(image: ImageFeatures, region: int | None) -> list[float] | None:
    return image.boxes[region].tolist() if region is not None and image.boxes[region].any() else None


def _from_the_end(link: tuple[range, int]) -> int:
    return -link[0].start


def _planned_words(lexicon: Lexicon, words: list[str], steps: list[Mark]) -> Iterator[tuple[range, int]]:
    """The words that each step takes for its label, with the step's place."""
    free, waiting = words.copy(), dict(enumerate(steps))
    for find in (_very_words, lexicon.first_mention):  # "food" takes "fruit" only if there is no "food"
        for place, step in list(waiting.items()):
            if span := find(as_words(step.label), free):
                free[span.start : span.stop] = [""] * len(span)
                del waiting[place]
                yield span, place


def _very_words(name: Sequence[str], words: Sequence[str]) -> range | None:
    wanted, lemmas = list(map(singular, name)), list(map(singular, words))
    spans = (range(start, start + len(name)) for start in range(len(words)))
    return next((span for span in spans if lemmas[span.start : span.stop] == wanted), None)


def _other_words(
    lexicon: Lexicon, image: ImageFeatures, words: list[str], links: dict[range, int], steps: list[Mark]
) -> Iterator[tuple[range, int]]:
    """The other names in the caption, with their regions by the oracle's rules, planned regions first."""
    linked = {position for span in links for position in span}
    taken = {region for place in links.values() if (region := steps[place].region) is not None}
    finder, unplanned = RegionFinder(image), set(range(len(image.boxes))) - {step.region for step in steps}
    for start, end, labels in lexicon.mentions(words):
        region = finder.best(labels, taken | unplanned)
        if region is None:
            region = finder.best(labels, taken)
        if region is not None and linked.isdisjoint(range(start, end)):
            taken.add(region)
            yield range(start, end), region
