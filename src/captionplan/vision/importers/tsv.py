"""Features as TSV, an image a line: bottom-up-attention's and LXMERT's."""

import binascii
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from captionplan.runtime.errors import InputError
from captionplan.text.files import MAX_TITLE_LINES, note_title, streamed_lines, unquoted
from captionplan.vision.importers.source import BadRow, Detected, Entry, Guesses, Names, Source

# What the TSV formats share: an image a line, its id first, and arrays in base64.

MAX_ROW = 50_000_000  # characters

_STARTS_A_ROW = re.compile(r'[^\t]+\t[\d{["]|\S*\d\S*\s*$')


def tsv_source(path: Path, columns: int, parse: Callable[..., Detected]) -> Source:
    """`parse` takes a row's `columns` cells, the id first."""

    def load(line: str) -> Detected:
        cells = line.split("\t")
        if len(cells) != columns:
            fault = "is cut short" if len(cells) < columns else "runs on"
            raise BadRow(f"the row {fault}, with {len(cells)} columns and not {columns}")
        return parse(*(cell.strip() for cell in cells))

    def entries() -> Iterator[Entry]:
        at_top = True
        for number, line in streamed_lines(path, MAX_ROW):
            if not (text := line.strip()):
                continue
            if at_top and number <= MAX_TITLE_LINES and not _STARTS_A_ROW.match(text[:1000]):
                note_title(path, number, text)
                continue
            at_top = False
            yield Entry(key(text), f"{path}, line {number}", len(line), partial(load, text))

    return Source(path, path.stat().st_size, entries())


def key(line: str) -> str:
    return unquoted(line[:1000].partition("\t")[0].strip())


def count(cell: object) -> int:
    if not re.fullmatch(r"\d{1,9}(?:\.0*)?", str(cell)):
        raise BadRow(f"{str(cell)[:20]!r} stands where a whole number should")
    return int(float(str(cell)))


def decode(cell: str, what: str, regions: int, dtype: str = "<f4") -> np.ndarray:
    """[regions, whatever is left]"""
    if regions == 0:
        raise BadRow("it has no regions")
    try:
        # A script that was written for Python 2 and run under 3 leaves b'...' around each array.
        text = cell[2:].removesuffix("'") if cell.startswith("b'") else cell
        return np.frombuffer(binascii.a2b_base64(text, strict_mode=True), dtype).reshape(regions, -1)
    except ValueError as error:
        raise BadRow(f"its {what} are cut short or damaged, and do not make {regions} regions") from error


# bottom-up-attention's TSV (Anderson et al. 2018), which has no classes.


def read_bottom_up(path: Path) -> Source:
    return tsv_source(path, 6, _parse)


def _parse(_: str, width: str, height: str, regions: str, boxes: str, features: str) -> Detected:
    n = count(regions)
    return Detected(decode(features, "features", n), decode(boxes, "boxes", n), (count(width), count(height)))


# LXMERT's TSV (Tan and Bansal 2019). Height comes before width, and class ids have no background.


def read_lxmert(path: Path, names: Names) -> Source:
    def guesses(image_id: str, option: str, ids: str, scores: str, regions: int) -> Guesses | None:
        if not (known := len(getattr(names, option))):
            names.note_unnamed(path, option)
            return None
        found = Guesses(decode(ids, option, 1, "<i8").T, decode(scores, f"{option}' scores", 1).T)
        if not len(found.ids) == len(found.scores) == regions:
            raise BadRow(
                f"it has {regions} regions, {len(found.ids)} {option} and {len(found.scores)} scores"
            )
        if len(beyond := found.ids[(found.ids < 0) | (found.ids >= known)]):
            raise InputError(
                f"{path}, image {image_id}: class id {beyond[0]} is not among the {known:,} names of "
                f"--{option}. Give the list that these features were made with."
            )
        return found

    def parse(image_id: str, height: str, width: str, *cells: str) -> Detected:
        object_ids, object_scores, attribute_ids, attribute_scores, regions, boxes, features = cells
        n = count(regions)
        return Detected(
            decode(features, "features", n),
            decode(boxes, "boxes", n),
            (count(width), count(height)),
            guesses(image_id, "objects", object_ids, object_scores, n),
            guesses(image_id, "attributes", attribute_ids, attribute_scores, n),
        )

    return tsv_source(path, 10, parse)
