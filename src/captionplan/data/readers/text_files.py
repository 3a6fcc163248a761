"""Captions in plain text: files beside their photos, and captions that have no photo."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from captionplan.data.readers.columns import Row, row, without_markup
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import say
from captionplan.text.files import lines as lines_in
from captionplan.text.files import numbered_lines, trimmed
from captionplan.text.tokens import tokenize
from captionplan.vision.ids import is_file_name
from captionplan.vision.photos import find_photos

# Captions in `.txt` or `.caption` files that are named for their photos.

SUFFIXES = (".txt", ".caption")
MIN_WRAPPED = 40  # characters in a line that an editor broke

_ENDED = re.compile(r"""[.!?。]["'”)]*$""")
_TWO_SENTENCES = re.compile(r"[a-z]{3}[.!?] +[A-Z]|。.")

Numbered = list[tuple[int, str]]


def find_sidecars(
    photos: Mapping[str, Path],
    suffix: str = ".txt",
    caption_in: Callable[[Path, bytes], object] = lambda _, data: data.strip(),
) -> dict[str, Path]:
    """Those that exist: `dog.txt` or `dog.jpg.txt` for `dog.jpg`, in any case. A blank one hides none."""
    texts = {
        (folder, path.name.casefold()): path
        for folder in {photo.parent for photo in photos.values()}
        for path in folder.glob("*")
        if path.suffix.lower() == suffix
    }
    found = {}
    for name, photo in photos.items():
        for stem in (photo.stem if is_file_name(photo.name) else photo.name, photo.name):
            sidecar = texts.get((photo.parent, f"{stem}{suffix}".casefold()))
            if sidecar and (name not in found or caption_in(sidecar, sidecar.read_bytes())):
                found[name] = sidecar
    return found


def check_unshared(sidecars: Mapping[str, Path]) -> None:
    owners: dict[Path, str] = {}
    for name, sidecar in sidecars.items():
        if (owner := owners.setdefault(sidecar, name)) != name:
            raise InputError(f"{sidecar} would be the caption of both {owner} and {name}. Rename one photo.")


def has_sidecars(folder: Path) -> bool:
    return any(path.suffix.lower() in SUFFIXES for path in folder.rglob("[!.]*"))


def read_sidecars(folder: Path) -> Iterator[Row]:
    photos = _photos(folder)
    found = [find_sidecars(photos, suffix) for suffix in SUFFIXES]
    if not any(found):
        raise InputError(f"No photo in {folder} has a .txt file of its name beside it. Give a caption file.")
    lines = {
        path: [(n, line.strip()) for n, line in lines_in(path) if trimmed(line)]
        for own in found
        for path in own.values()
    }
    texts, captions = ({name: path for name, path in own.items() if lines[path]} for own in found)
    if texts.keys() & captions.keys():  # as kohya's scripts keep them
        say(f"{folder}: the .caption files are read. The .txt files are taken for tags, and left out.")
        texts = {}
    sidecars = {name: path for name in photos if (path := captions.get(name) or texts.get(name))}
    check_unshared(sidecars)
    if bare := [name for name in photos if name not in sidecars]:
        say(f"Left out {len(bare)} photos with no .txt file, or a blank one: {some(bare)}.")
    is_prose = _is_prose({path: lines[path] for path in sidecars.values()})
    for name, path in sidecars.items():
        own = [(1, " ".join(line for _, line in lines[path]))] if is_prose else lines[path]
        for number, line in own:
            yield row(f"{path}, line {number}", name, line)


def _photos(folder: Path) -> dict[str, Path]:
    """In a folder with no photos, each text stands for the photo of its name."""
    files = sorted(folder.rglob("[!.]*"))
    if any(is_file_name(path.name) for path in files):
        return find_photos(folder)
    named = [path.with_suffix("") for path in files if path.suffix.lower() in SUFFIXES and path.is_file()]
    if not named:
        raise InputError(
            f"{folder} is a folder with no captions in it. Give a file, such as RUN/captions/*.json."
        )
    return {path.relative_to(folder).as_posix(): path for path in named}


def _is_prose(files: Mapping[Path, Numbered]) -> bool:
    """Whether each file is one caption, as opposed to one a line. A folder's files are all of one kind."""
    looks = {path: _kind(lines) for path, lines in reversed(list(files.items())) if len(lines) > 1}
    counts = Counter(looks.values())
    # Among many lists, one whose lines lack their full stops looks like prose by chance.
    kinds = {
        kind: path for path, kind in looks.items() if kind != "prose" or counts["list"] < 4 * counts[kind]
    }
    remedy = "Put each caption on one line of its own, with no empty line between two."
    if "prose" in kinds and "list" in kinds:
        raise InputError(
            f"{kinds['prose']} looks like one caption, and {kinds['list']} like one a line. {remedy}"
        )
    if kinds.keys() == {"either"}:
        raise InputError(f"{kinds['either']} could be one caption in paragraphs, or several. {remedy}")
    return "prose" in kinds


def _kind(lines: Numbered) -> str:
    """Prose breaks its lines inside sentences, or has paragraphs of several."""
    joined = [(above, below) for (at, above), (then, below) in pairwise(lines) if then == at + 1]
    if not joined and any(_TWO_SENTENCES.search(line) for _, line in lines):
        return "prose"
    if not _ENDED.search(lines[-1][1]):
        return "list"
    wraps = sum(
        len(above) >= MIN_WRAPPED and not _ENDED.search(above) and below[0].islower()
        for above, below in joined
    )
    return "either" if not joined else "prose" if 2 * wraps >= len(joined) else "list"


# Captions that have no photo: a text file with one a line.

MAX_CAPTIONS = 2_000_000
MIN_WORDS = 2  # so that a column's heading is no caption

_JSON = re.compile(r'\[\s*([{"]|$)|\{\s*("|$)')
_OTHER_COLUMN = re.compile(r"\S\.(jpe?g|png|webp)\b|\S *\t+ *\S|^\d+[,;|] ?[^\d ]", re.IGNORECASE)
_ADDRESS = re.compile(
    r"(?i)(?:https?://\S+|(?:image[ _]?)?(?:url|link))"
)  # a photo's, or its column's heading
_REMEDY = "--text takes one caption a line, and nothing else."


def read_unpaired(paths: Sequence[Path]) -> list[list[str]]:
    """The words of each caption."""
    captions: list[list[str]] = []
    for path in paths:
        before = len(captions)
        for words in _captions(path):
            captions.append(words)
            if len(captions) > MAX_CAPTIONS:
                raise InputError(f"--text takes at most {MAX_CAPTIONS:,} captions. Shorten {path}.")
        if len(captions) == before:
            raise InputError(f"{path} has no caption of {MIN_WORDS} words or more. {_REMEDY}")
    return captions


def _captions(path: Path) -> Iterator[list[str]]:
    lines, short, tabular = 0, [], []
    for number, line in numbered_lines(path):
        if lines == 0 and _JSON.match(line):
            raise InputError(f"{path} is JSON. {_REMEDY}")
        lines += 1
        cells = line.split("\t")
        line = "\t".join(cell for cell in cells if not _ADDRESS.fullmatch(cell.strip()))
        if _OTHER_COLUMN.search(line):
            tabular.append(number)
        if len(words := tokenize(without_markup(line))) < MIN_WORDS:
            short.append(number)
        else:
            yield list(map(sys.intern, words))
    if 2 * len(tabular) >= lines > 0:
        raise InputError(f"{path}, line {tabular[0]}: this has an image's name or a second column. {_REMEDY}")
    if short:
        say(f"{path}: lines of under {MIN_WORDS} words are skipped: {len(short)}, from line {short[0]}.")
