"""What every caption reader gives, and which field of a record is the image, the caption or the split."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from captionplan.runtime.errors import InputError, some
from captionplan.vision.ids import is_file_name, split_named

# What every caption reader gives.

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


class Row(NamedTuple):
    image: str | int  # as the file gives it
    caption: str  # perhaps empty
    split: str | None = None
    alias: str | None = None  # another name for the image: COCO has an id and a file name
    flaw: str | None = None  # why it is no reference, as a plural for a count
    doubt: str | None = None  # the question to ask if this result turns out to be a reference
    size: tuple[float, float] | None = None  # of the photo, where COCO's file says
    domain: str | None = None  # nocaps's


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


# Records with named fields, from a table or from JSON: which is the image, the captions and the split.

MOST_LISTED = 40  # fields, in a message

_PICTURE = "(?:image|img|photo|picture|pic)"
# Each list is in order of preference, and is matched against a name's letters and digits.
_NAME = (f"{_PICTURE}?filenames?", f"{_PICTURE}s?(?:name|file|path)?s?", "file(?:path)?s?|path", "name")
_ID = ("cocoid", "(?:image|photo|picture)id")
_LESSER_ID = (
    "imgid",
    f"id|key|{_PICTURE}(?:no|number|key)",
)  # a running number, and used only where there is no other
_CAPTION = tuple(
    rf"(?:{_PICTURE}|raw|ref|reference)?(?:{word})s?(?:text|str)?{ending}"
    for ending in (r"\d*", "[a-h]")
    for word in (
        "caption",
        "raw|sentence",
        "text|alt",
        "description|desc",
        "ref|reference",
        "comment|annotation",
        "report",
    )
)
_WRITTEN = (r"(?:pred|prediction|predicted|generated|generation|hypothesis|hyp|output)s?(?:caption|text)?",)
# Beside a `caption` in a file of results, such a name suggests that the system's words are there instead.
_MAYBE_WRITTEN = re.compile(
    r"(?:output|pred|prediction|predicted|generated|generation|hyp|hypothesis|response|candidate)s?"
    r"(?:caption|text|sentence|str)?\d*$"
)
_NEVER_WRITTEN = re.compile("(?:plan|prompt|question|instruction|reference|ref)s?")
_SPLIT = ("(?:data|dataset)?split(?:name)?", "train(?:val)?test(?:split)?")
_MAYBE_SPLIT = ("subset|partition|set|setname",)  # whose other values are ignored
_JOINING = frozenset({"a", "an", "the", "in", "on", "of", "with", "and", "is", "are", "at", "."})
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""


@dataclass(frozen=True, eq=False)
class Fields:
    """What `--image-field` and `--caption-field` named. Each applies to every file that has such a field."""

    image: str | None = None
    caption: str | None = None
    reference: str | None = None  # `--reference-field`, which takes the place of `caption` in references
    found: set[str] = field(default_factory=set)

    def among(self, name: str | None, header: Sequence[str]) -> list[int]:
        if name is None:
            return []
        places = [i for i, own in enumerate(header) if own.strip().casefold() == name.strip().casefold()]
        self.found.update([name] if places else [])
        return places

    def check_found(self) -> None:
        named = {
            "--image-field": self.image,
            "--caption-field": self.caption,
            "--reference-field": self.reference,
        }
        for option, name in named.items():
            if name is not None and name not in self.found:
                raise InputError(f"No caption file has the field {name!r} that {option} names.")


NO_FIELDS = Fields()


@dataclass(frozen=True)
class Columns:
    image: int
    captions: list[int]  # several in a table with `caption 1`, `caption 2` and so on
    split: int | None = None
    alias: int | None = None
    split_is_certain: bool = True
    header: tuple[str, ...] = ()
    others: tuple[int, ...] = ()  # in a file of results, the other fields that might hold the system's words
    image_is_certain: bool = True  # and not a field such as `id`, which may be a running number

    def rows(self, place: str, values: Sequence[Any]) -> Iterator[Row]:
        others = [at for at in self.others if at < len(values) and _is_prose(values[at], fewest=1)]
        if rivals := [at for at in others if _MAYBE_WRITTEN.search(_plain(self.header[at]))]:
            raise InputError(f"{place}: {self._question(rivals)}")
        prose = [at for at in others if _is_prose(values[at], fewest=2)]
        doubt = self._question(prose) if prose else None
        split, alias = (None if at is None else values[at] for at in (self.split, self.alias))
        if not self.split_is_certain:
            split = split_named(str(split))
        image = values[self.image]
        if not self.image_is_certain and (photo := next(filter(_names_a_file, values), None)):
            image, alias = (photo, None) if SERVED.match(photo) else (image, photo)
        texts = [text for at in self.captions for text in _texts(values[at])]
        for text in [text for text in texts if text not in ("", None)] or [""]:
            found = row(place, image, text, split, alias)
            yield found._replace(doubt=doubt) if doubt else found

    def _question(self, rivals: list[int]) -> str:
        names = " or ".join(repr(self.header[at]) for at in sorted({*self.captions, *rivals}))
        return f"the captions to score could be {names}. Name one with --caption-field."


@lru_cache(maxsize=64)
def find_columns(
    header: tuple[str, ...], results: bool = False, fields: Fields = NO_FIELDS
) -> Columns | None:
    """A file of `results` may keep references beside the system's captions, and they are never taken."""
    names, keys = list(map(_plain, header)), image_columns(header, fields)
    captions, others = fields.among(fields.caption, header), []
    if not captions:
        written = _matching(names, _WRITTEN) if results else []
        captions = written or _matching(names, _CAPTION)
        if results and captions and names[captions[0]].startswith("ref"):
            return None
        if results:
            spare = (i for i, name in enumerate(names) if not _NEVER_WRITTEN.fullmatch(name))
            others = written[1:] if written else [i for i in spare if i not in (*keys, *captions[:1])]
    if not (keys and captions):
        return None
    alias, certain = next(iter(keys[1:]), None), bool(_matching(names, _SPLIT))
    named = bool(fields.among(fields.image, header) or _matching(names, (*_ID, *_NAME)))
    return Columns(keys[0], captions, split_column(header), alias, certain, header, tuple(others), named)


def image_columns(header: Sequence[str], fields: Fields = NO_FIELDS) -> list[int]:
    """The one that names the image, and then any that has another name for it."""
    if named := fields.among(fields.image, header):
        return named[:1]
    names = list(map(_plain, header))
    keys = [*_matching(names, _ID)[:1], *_matching(names, _NAME)[:1]]
    if not keys or "imgid" in names or names[keys[0]] == "name":
        keys += _matching(names, _LESSER_ID)[:1]
    return keys


def split_column(header: Sequence[str]) -> int | None:
    return next(iter(_matching(list(map(_plain, header)), (*_SPLIT, *_MAYBE_SPLIT))), None)


def ask_for_fields(place: str, header: Sequence[str], fields: Fields) -> InputError:
    """The error for a header in which `find_columns` found too little."""
    wanted = {"--image-field": "the image", "--caption-field": "the caption"}
    if image_columns(header, fields):
        del wanted["--image-field"]
    elif fields.among(fields.caption, header) or _matching(list(map(_plain, header)), (*_WRITTEN, *_CAPTION)):
        del wanted["--caption-field"]
    listed = some([repr(name[:40]) for name in header if name], MOST_LISTED) or "no fields"
    remedy = " and ".join(f"{what} with {option}" for option, what in wanted.items())
    return InputError(f"{place} has {listed}. Name the field of {remedy}, or give another file.")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", re.sub(r"\(.*\)|#\s*(?=\d)", "", name).replace("#", "no").lower())


def _matching(names: Sequence[str], patterns: Sequence[str]) -> list[int]:
    found = ([i for i, name in enumerate(names) if re.fullmatch(pattern, name)] for pattern in patterns)
    return next(filter(None, found), [])


def _names_a_file(value: Any) -> bool:
    return isinstance(value, str) and is_file_name(value) and (" " not in value or "/" in value)


def _is_prose(value: Any, fewest: int) -> bool:
    """Whether it has so many words. Text in other scripts may have no spaces."""
    text = value[0] if isinstance(value, list) and value else value
    if not isinstance(text, str) or not any(map(str.isalpha, text)):
        return False
    return len(text.split()) >= fewest or not text.isascii()


def _texts(value: Any) -> list[Any]:
    """A cell may hold a list, as JSON, Python or NumPy (with no commas) writes one."""
    with suppress(ValueError, SyntaxError):
        if isinstance(value, str) and value.startswith(('[{"', '{"text"')):
            value = orjson.loads(value)
        elif isinstance(value, str) and re.fullmatch(rf"\[\s*(?:(?:{_QUOTED})[,\s]*+)++\]", value):
            value = list(map(ast.literal_eval, re.findall(_QUOTED, value)))
    if isinstance(value, dict):
        value = value.get("text", value.get("raw", value.get("caption", value)))  # one, or a list of them
    values = value if isinstance(value, list) else [value]
    words = [each for each in values if isinstance(each, str) and len(each.split()) == 1]
    if len(words) == len(values) > 1 and _JOINING.intersection(map(str.lower, words)):
        return [" ".join(words)]  # one caption, as a list of its words
    values = [" ".join(each) if _is_words(each) else each for each in values]
    return [each.get("raw", each.get("caption", each)) if isinstance(each, dict) else each for each in values]


def _is_words(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) and len(word.split()) == 1 for word in value)
