"""Where the things in each image are: COCO's instances, Flickr30k Entities, or a table."""

import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from captionplan.data.readers.json_files import parse_json
from captionplan.data.readers.objects import class_name
from captionplan.data.readers.table import records, top_readings
from captionplan.runtime.errors import InputError
from captionplan.text.files import MAX_BYTES, check_download, lines_of, numbered_lines, whole_text
from captionplan.text.lexicon import singular
from captionplan.text.tokens import tokenize

Box = Sequence[float]  # x1, y1, x2, y2

FORMS = "Give COCO's instances file, Flickr30k Entities' folder, or a table headed image,class,x1,y1,x2,y2."
SLACK = 1.05  # by which a box may pass the photo's edge
MOST_FRACTION = 2  # a table whose boxes all end before this is in fractions, though some overshoot


class Thing(NamedTuple):
    """A class with all of its boxes in an image, or a phrase of a sentence with those that it means."""

    words: str
    boxes: list[Box]
    sentence: str = ""
    first: int = 0  # the phrase's place among the sentence's words, as spaces split them

    @property
    def name(self) -> str:
        """A class's own, or the noun that a phrase ends in."""
        return singular(["", *tokenize(self.words)][-1]) if self.sentence else self.words


@dataclass
class Boxed:
    id: str
    alias: str | None = None
    size: tuple[float, float] | None = None  # of the photo that was annotated, if the file says
    in_pixels: bool = True
    things: list[Thing] = field(default_factory=list)

    def as_fractions(self, size: Sequence[float] | None, source: Path) -> list[Thing]:
        """`size` is the photo's, for a file that has pixels and does not say."""
        scale = (self.size or size) if self.in_pixels else (1, 1)
        if not self.things:
            return []
        if not (scale and all(scale)):
            raise InputError(
                f"{source} has boxes in pixels, and the size of {self.id} is not known. "
                "Add the columns image_width and image_height, or give the boxes as fractions."
            )
        found = []
        for thing in self.things:
            boxes = [
                [edge / side for edge, side in zip(box, [*scale, *scale], strict=True)] for box in thing.boxes
            ]
            if self.in_pixels and max(map(max, boxes)) > SLACK:
                raise InputError(
                    f"{source}: a box of {thing.words!r} lies outside {self.id}, which is {scale[0]:g} x "
                    f"{scale[1]:g}. If the photo was resized, add the columns image_width and image_height."
                )
            found.append(thing._replace(boxes=[[min(max(edge, 0), 1) for edge in box] for box in boxes]))
        return found


def read_boxes(path: Path) -> list[Boxed]:
    if not path.exists():
        raise InputError(f"There is no file of boxes at {path}. {FORMS}")
    try:
        found = list(_entities_folder(path) if path.is_dir() else _file(path))
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        fault = f"{error} is missing from it" if isinstance(error, KeyError) else "it has another shape"
        raise InputError(f"{path} has no boxes that can be read: {fault}. {FORMS}") from error
    if not any(image.things for image in found):
        raise InputError(f"{path} gives no image any box. {FORMS}")
    return found


def _file(path: Path) -> Iterator[Boxed]:
    if path.suffix.lower() == ".gz":
        text = _unpacked(path)
    else:
        check_download(path)
        text = whole_text(path)
    if not re.match(r"\s*[{[]", text):
        return _table(path, text)
    if '"phrases"' in text.lstrip().partition("\n")[0]:
        lines = (parse_json(f"{path}, line {n}", line) for n, line in lines_of(path, text) if line.strip())
        return map(_entities_line, lines)
    return _instances(parse_json(str(path), text))


def _unpacked(path: Path) -> str:
    try:
        with gzip.open(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a whole gzip file of text. Download it again.") from error
    if len(text) > MAX_BYTES:
        raise InputError(f"{path} unpacks to over {MAX_BYTES:,} bytes. Is it the right file?")
    return text


def _instances(content: dict[str, Any]) -> Iterator[Boxed]:
    """A crowd's box is of no one thing."""
    names = {category["id"]: class_name(category["name"]) for category in content["categories"]}
    boxes: dict[object, dict[str, list[Box]]] = defaultdict(lambda: defaultdict(list))
    for own in content["annotations"]:
        x, y, width, height = map(float, own["bbox"])
        if not own.get("iscrowd") and width > 0 < height:
            boxes[own["image_id"]][names[own["category_id"]]].append((x, y, x + width, y + height))
    for image in content["images"]:
        size = (float(image["width"]), float(image["height"])) if image.get("width") else None
        things = [Thing(*own) for own in boxes[image["id"]].items()]
        yield Boxed(str(image["id"]), image.get("file_name"), size, True, things)


def _entities_line(image: dict[str, Any]) -> Boxed:
    things = [
        Thing(own["words"], [(a, b, c, d) for a, b, c, d in own["boxes"]], sentence["sentence"], own["first"])
        for sentence in image["sentences"]
        for own in sentence["phrases"]
        if own["boxes"]
    ]
    return Boxed(image["image"], None, (image["width"], image["height"]), False, things)


def _entities_folder(folder: Path) -> Iterator[Boxed]:
    """`Annotations/<id>.xml` has each chain's boxes, and `Sentences/<id>.txt` the phrases that name it."""
    root = folder.parent if folder.name.lower() in ("annotations", "sentences") else folder
    parts = {path.name.lower(): path for path in root.iterdir()}
    if not {"annotations", "sentences"} <= parts.keys():
        raise InputError(f"{folder} needs both Annotations and Sentences. Unpack Entities' annotations.zip.")
    for path in sorted(parts["annotations"].glob("[!.]*.xml")):
        try:
            tree = ElementTree.parse(path)
        except ElementTree.ParseError as error:
            raise InputError(f"{path} is not whole XML ({error}). Unpack it again.") from error
        chains: dict[str | None, list[Box]] = defaultdict(list)
        for own in tree.iterfind("object[bndbox]"):
            box = [float(own.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")]
            for name in own.iterfind("name"):  # its pixels count from 1
                chains[name.text].append((box[0] - 1, box[1] - 1, *box[2:]))
        lines = numbered_lines(parts["sentences"] / f"{path.stem}.txt")
        things = [thing for _, line in lines for thing in _phrases(line, chains) if thing.boxes]
        width, height = (float(tree.findtext(f"size/{side}", "")) for side in ("width", "height"))
        yield Boxed(path.stem, None, (width, height), True, things)


def _phrases(line: str, chains: dict[str | None, list[Box]]) -> Iterator[Thing]:
    marked = re.compile(r"\[/EN#(\d+)(?:/\w+)* ([^][]*)\]")
    for found in marked.finditer(line):
        first = len(marked.sub(r"\2", line[: found.start()]).split())
        yield Thing(found[2], chains[found[1]], marked.sub(r"\2", line), first)


# A table's columns, by their letters and digits. Each role's names are in order of preference.
_ROLES = {
    "image": ["imageid", "(image|img|photo|file)(file)?(name|path)?", "id"],
    "class": ["(class|category|label|object)name", "name", "word", "phrase", "class|category|label|object"],
    "x1": ["x1", "xmin", "left", "(bbox)?x"],
    "y1": ["y1", "ymin", "top", "(bbox)?y"],
    "x2": ["x2", "xmax", "right"],
    "y2": ["y2", "ymax", "bottom"],
    "w": ["(b?box)?(w|width)"],
    "h": ["(b?box)?(h|height)"],
    "width": ["(image|img|photo)(w|width)"],
    "height": ["(image|img|photo)(h|height)"],
}


def _columns(header: Sequence[str]) -> dict[str, int]:
    """Beside two corners, a width and a height are the photo's."""
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    found: dict[str, int] = {}
    for role, patterns in _ROLES.items():
        for pattern in patterns:
            for at in (at for at, name in enumerate(names) if re.fullmatch(pattern, name)):
                found.setdefault(role, at)
    if {"x2", "y2", "w", "h"} <= found.keys():
        found = {"width": found.pop("w"), "height": found.pop("h")} | found
    has_extent = {"x2", "y2"} <= found.keys() or {"w", "h"} <= found.keys()
    return found if has_extent and {"image", "class", "x1", "y1"} <= found.keys() else {}


def _table(path: Path, text: str) -> Iterator[Boxed]:
    lines = list(lines_of(path, text))
    headers = ((at, separator, _columns(cells)) for at, separator, cells in top_readings(lines))
    start, separator, columns = next((own for own in headers if own[2]), (0, "", {}))
    if not columns:
        raise InputError(f"{path} has no header that names an image, a class and a box. {FORMS}")
    images: dict[str, Boxed] = {}
    boxes: dict[str, dict[str, list[Box]]] = defaultdict(lambda: defaultdict(list))
    for place, _, cells in records(path, lines, start, separator, columns["image"]):
        if not any(map(str.isalnum, "".join(cells))):  # a rule, or the end of Markdown's fence
            continue
        row = {role: "".join(cells[at : at + 1]) for role, at in columns.items()}
        name, label = row.pop("image"), class_name(row.pop("class"))
        image = images.setdefault(name, Boxed(name))
        if not (label or row["x1"]):  # an image with nothing in it
            continue
        try:
            own = {role: float(cell.replace(",", ".")) for role, cell in row.items()}
        except ValueError:
            raise InputError(f"{place}: a box needs four numbers, not {', '.join(row.values())}.") from None
        far = (own["x2"], own["y2"]) if "x2" in own else (own["x1"] + own["w"], own["y1"] + own["h"])
        if not (name and label and own["x1"] <= far[0] and own["y1"] <= far[1]):
            raise InputError(f"{place} needs an image, a class, and a box with its top left corner first.")
        image.size = (own["width"], own["height"]) if {"width", "height"} <= own.keys() else None
        boxes[name][label].append((own["x1"], own["y1"], *far))
    every = [box for own in boxes.values() for same in own.values() for box in same]
    in_pixels = any(max(box) > MOST_FRACTION for box in every)
    if every and all(label.isdigit() for own in boxes.values() for label in own):
        raise InputError(f"The classes in {path} are numbers. Add a column `name` with their words.")
    if "x2" not in columns and not in_pixels and _are_centres(every):
        raise InputError(
            f"Boxes in {path} leave their photos, unless x and y are their centres, as YOLO writes them. "
            "Give each box's top left corner."
        )
    for name, image in images.items():
        image.in_pixels, image.things = in_pixels, [Thing(*own) for own in boxes[name].items()]
        yield image


def _are_centres(boxes: Sequence[Box]) -> bool:
    halves = [(box[i], (box[i + 2] - box[i]) / 2) for box in boxes for i in (0, 1)]
    fit = all(centre - half >= 1 - SLACK and centre + half <= SLACK for centre, half in halves)
    return fit and any(max(box) > SLACK for box in boxes)
