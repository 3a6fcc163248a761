"""An image with what one or two models made of it, as the gallery and a notebook draw it."""

import io
import math
from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from PIL import Image

from captionplan.models.captions import Picture
from captionplan.models.drawing import MARKS, Mark, Panel, box_of
from captionplan.pages.templates import render
from captionplan.runtime.privacy import short_names, without_paths
from captionplan.vision.image import FeatureKind
from captionplan.vision.photos import read_photo

SIDE = 400  # of a drawing's longer edge
STORED_SIDE = 560  # the most pixels that a page keeps of a photo
BADGE = 11  # the radius of a step's number
LETTER, LINE = 6.8, 14  # the room that a label takes
ROOM = 60  # between two numbers

Point = tuple[float, float]


@dataclass(frozen=True)
class Backdrop:
    """The photo or, where there is none, the regions' outlines."""

    size: Point
    source: str | None = None
    outlines: list[Mark] = field(default_factory=list)

    @classmethod
    def of_photo(cls, photo: Image.Image) -> "Backdrop":
        small = b64encode(as_jpeg(photo, STORED_SIDE, quality=80)).decode()
        return cls(_fitted(*photo.size), f"data:image/jpeg;base64,{small}")

    @classmethod
    def of_regions(cls, size: Sequence[int], regions: Sequence[Mark]) -> "Backdrop":
        return cls(_fitted(size[0] or 4, size[1] or 3), outlines=[mark for mark in regions if mark.box])

    def place(self, box: Sequence[float]) -> tuple[float, float, float, float]:
        """x, y, width and height in the drawing."""
        left, top, right, bottom = (
            round(edge * side, 1) for edge, side in zip(box, self.size * 2, strict=True)
        )
        return left, top, round(right - left, 1), round(bottom - top, 1)

    def labels(self) -> Iterator[tuple[str, float, float]]:
        """Each outline's label, on the first free line of its box. One with no free line is left out."""
        taken: list[tuple[float, float, float]] = []
        for mark in self.outlines:
            x, y, _, height = self.place(mark.box or ())
            length = LETTER * len(mark.label)
            left = max(0, min(x + 5, self.size[0] - length))
            for line in range(max(1, int(height // LINE))):
                base = min(y + LINE * (line + 1), self.size[1] - 2)
                if all(
                    abs(base - at) >= LINE or left > end or left + length < start for start, end, at in taken
                ):
                    taken.append((left, left + length, base))
                    yield mark.label, round(left, 1), round(base, 1)
                    break

    def badges(self, steps: Sequence[Mark]) -> dict[int, Point]:
        """Where each step's number goes: on the first corner of its box that leaves room for an arrow."""
        placed: dict[int, Point] = {}
        for step, mark in enumerate(steps):
            if mark.box:
                x, y, width, height = self.place(mark.box)
                corners = [self._inside(at, high) for high in (y, y + height) for at in (x + width, x)]
                rooms = [min([ROOM, *(math.dist(at, other) for other in placed.values())]) for at in corners]
                placed[step] = corners[rooms.index(max(rooms))]
        return placed

    def arrows(self, steps: Sequence[Mark]) -> Iterator[tuple[Point, float, float]]:
        """Each one's start, angle in degrees and length."""
        for start, end in pairwise(self.badges(steps).values()):
            angle = math.degrees(math.atan2(end[1] - start[1], end[0] - start[0]))
            yield start, round(angle, 1), round(math.dist(start, end) - BADGE - 2, 1)

    def _inside(self, x: float, y: float) -> Point:
        width, height = self.size
        return round(max(BADGE, min(x, width - BADGE)), 1), round(max(BADGE, min(y, height - BADGE)), 1)


@dataclass(frozen=True)
class Card:
    name: str
    backdrop: Backdrop
    panels: list[Panel]
    references: Sequence[str] = ()


def gallery_page(cards: Sequence[Card], title: str, notes: Sequence[str]) -> str:
    return render("gallery.html", marks=2 * MARKS, cards=cards, title=title, notes=notes)


def notebook_cell(card: Card) -> str:
    """A notebook is passed on with its cells' output."""
    panels = [replace(panel, model=without_paths(panel.model)) for panel in card.panels]
    card = replace(card, name=short_names([card.name])[card.name], panels=panels)
    return render("cell.html", marks=2 * MARKS, card=card)


def as_jpeg(photo: Image.Image, side: int, quality: int) -> bytes:
    """Its pixels alone: a photo's tags can say where it was taken, and by whom."""
    small, buffer = photo.copy(), io.BytesIO()
    small.thumbnail((side, side))
    small.info = {}
    small.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def _fitted(width: float, height: float) -> Point:
    scale = SIDE / max(width, height)
    return round(width * scale, 1), round(height * scale, 1)


# What a caption's boxes are drawn over.


def backdrop(picture: Picture, kind: FeatureKind) -> Backdrop:
    if picture.photo is not None:
        return Backdrop.of_photo(read_photo(picture.photo))
    image = picture.regions
    outlines = [Mark(i, kind.best_label(image, i), box_of(image, i)) for i in range(len(image.boxes))]
    return Backdrop.of_regions(image.size.tolist(), outlines)
