"""What every caption reader gives."""

import re
from typing import Any, NamedTuple

from captionplan.errors import InputError

MAX_CAPTION = 10_000  # characters

ERROR_CELLS = "error cells such as #N/A"

# What spreadsheets, in several languages, and data frames write where a value is missing.
_ERROR_CELL = re.compile(
    r"#[¡¿]?[^\Wa-z][^\sa-z]{1,14}[!?]|#(?:\w/\w|NV|N\.A\.)|Err:\d+|[Nn]/[Aa]|<NA>|NA|nan|NaN|null|NULL|None"
)
_ENTITY = re.compile(r"\[/EN#\d+(?:/\w+)* ([^][]*)\]")  # Flickr30k Entities' mark around a phrase
_MARKER = re.compile(r"(?i)</?(?:s|start|end|bos|eos|sos|pad)>|\[(?:cls|sep|pad)\]|\b(?:start|end)seq\b")
# What Label Studio puts before the name of a photo that it serves.
SERVED = re.compile(r"^(?:https?://[^/]+)?/data/(?:upload/(?:\d+/)?(?:[0-9a-f]{8}-)?|local-files/\?d=)")
_SPLITS = {
    "train": "train", "training": "train", "restval": "train",
    "val": "val", "valid": "val", "validation": "val", "dev": "val",
    "test": "test", "testing": "test",
}  # fmt: skip


class Row(NamedTuple):
    image: str | int  # as the file gives it
    caption: str  # perhaps empty
    split: str | None = None
    alias: str | None = None  # another name for the image: COCO has an id and a file name
    flaw: str | None = None  # why it is no reference, as a plural for a count
    doubt: str | None = None  # the question to ask if this result turns out to be a reference


def split_named(name: str) -> str | None:
    return _SPLITS.get(name.strip().lower())


def row(place: str, image: Any, caption: Any, split: Any = None, alias: Any = None) -> Row:
    """A Row from the values that a file has at `place`."""
    if isinstance(image, float) and image.is_integer():  # as a data frame writes whole numbers
        image = int(image)
    if isinstance(image, str):
        image = _without_number(image.strip()) if "#" in image else image.strip()
        if SERVED.match(image):  # the alias tells two uploads of one name apart
            image, alias = SERVED.sub("", image), image
    if type(image) not in (str, int) or image == "":
        raise InputError(f"{place}: the image has no name or id. Give one on every row.")
    if not isinstance(caption, str | None):
        raise InputError(f"{place}: the caption of {image} is not text.")
    if caption and len(caption) > MAX_CAPTION:
        raise InputError(f"{place}: the caption of {image} is over {MAX_CAPTION:,} characters.")
    named = None if split in (None, "") else split_named(str(split))
    if named is None and split not in (None, ""):
        raise InputError(f"{place}: the split is {str(split)[:40]!r}. Write train, val or test.")
    # A spreadsheet pads rows with separators, so no form keeps them at a caption's ends.
    text = without_markup(caption or "").strip().strip(",;\t ")
    flaw = ERROR_CELLS if _ERROR_CELL.fullmatch(text) else None
    return Row(image, "" if flaw else text, named, None if alias in (None, "") else str(alias).strip(), flaw)


def without_markup(caption: str) -> str:
    """Less what a program put among the words, which would be scored and learnt as words."""
    return _MARKER.sub(" ", _ENTITY.sub(r"\1", caption))


def _without_number(image: str) -> str:
    """Flickr's `a.jpg#0`, or `a.jpg#enc#0` with the caption's language."""
    return re.sub(r"(\.\w{3,4})#[a-z]{2,5}$", r"\1", re.sub(r"(?<! )#\d+$", "", image))
