"""Captions in tables: CSV, a spreadsheet's export, and Flickr's token file."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import NamedTuple

from captionplan.data.readers.columns import NO_FIELDS, Columns, Fields, Row, find_columns, row
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import say
from captionplan.text.files import MAX_TITLE_LINES, note_title, trimmed, unquoted
from captionplan.vision.ids import is_file_name, names_a_photo, split_named

# Flickr's token file: `name.jpg#0<TAB>A caption.`

_ROW = re.compile(r'"?(?P<image>[^\t"]{1,1000})#(?P<n>\d+)"? *\t(?P<caption>.*)')
# A spreadsheet or an editor may have put another separator in place of the tab.
_LOOSE_ROW = re.compile(r'"?(?P<image>[^\t"]{1,1000}?)#(?P<n>\d+)"?(?: *[,;|]|\s|$)(?P<caption>.*)')
_SHAPE = "`name.jpg#0`, a tab, and the caption"


def is_token_file(lines: Sequence[tuple[int, str]]) -> bool:
    for text in islice(filter(None, (unquoted(trimmed(line)) for _, line in lines)), MAX_TITLE_LINES + 1):
        found = _ROW.fullmatch(text) or _LOOSE_ROW.fullmatch(text)
        if found and (_ROW.fullmatch(text) or re.fullmatch(r"[^\s,;|]+|[^,;|]+\.\w+", found["image"])):
            return True
    return False


def read_token_file(path: Path, lines: Sequence[tuple[int, str]]) -> Iterator[Row]:
    """A row that is there twice, under the same number, counts once."""
    given: set[tuple[Row, str]] = set()
    for seen, (number, line) in enumerate((n, text) for n, line in lines if (text := trimmed(line))):
        found = _ROW.fullmatch(unquoted(line))
        if found is None:
            found = _LOOSE_ROW.fullmatch(unquoted(line))
            may_be_title = not given and seen < MAX_TITLE_LINES and not names_a_photo(line)
            if may_be_title and (found is None or " " in found["image"]):  # "Batch #2" is a title too
                note_title(path, number, line)
                continue
        place = f"{path}, line {number}"
        if found is None:
            raise InputError(f"{place}: expected {_SHAPE}, but found {line[:60]!r}.")
        if "\t" in (caption := unquoted(found["caption"].strip())):
            raise InputError(f"{place}: there is a third column. Name the columns in a header row.")
        if (entry := (row(place, found["image"], caption), found["n"])) not in given:
            given.add(entry)
            yield entry[0]


# Tables: Kaggle's captions.txt, Flickr30k's results.csv, metadata.csv, a spreadsheet's export.

SEPARATORS = "\t|;,"
MAX_LINES_A_CELL = 50

Lines = Sequence[tuple[int, str]]


class Layout(NamedTuple):
    start: int  # of the header if there is one, or else of the first row
    separator: str
    header: list[str] | None
    columns: Columns


def top_readings(lines: Lines) -> list[tuple[int, str, list[str]]]:
    """Each line that could be the header, with each separator, and the cells that it then has."""
    filled = islice((i for i, (_, line) in enumerate(lines) if trimmed(line)), MAX_TITLE_LINES + 1)
    return [(at, separator, cells_at(lines, at, separator)[0]) for at in filled for separator in SEPARATORS]


def find_layout(lines: Lines, results: bool = False, fields: Fields = NO_FIELDS) -> Layout | None:
    """From the line that names the columns, or failing that the first with an image and some text."""
    readings = top_readings(lines)
    headers = [
        Layout(start, separator, cells, columns)
        for start, separator, cells in readings
        if (columns := find_columns(tuple(cells), results, fields))
    ]
    if headers:  # a title such as "Photos, captions" may come before the real one
        return next(layout for layout in headers if layout.header == headers[-1].header)
    for names_image in (is_file_name, _is_id):
        # A caption may hold another separator, so the reading with the shortest name is the right one.
        found = [
            (start, len(cells[side]), Layout(start, separator, None, Columns(side, [caption])))
            for start, separator, padded in readings
            if len(cells := _unpadded(padded)) > 1
            for side, caption in ((0, 1 + (len(cells) > 2 and cells[1].isdigit())), (1, 0))
            if names_image(re.sub(r"#\d+$", "", cells[side])) and (side == 0 or len(cells) == 2)
            if not (
                cells[caption].isdigit() or split_named(cells[caption])
            )  # the captions' column is missing
        ]
        if found:
            return min(found, key=lambda reading: reading[:2])[2]
    return None


def read_table(path: Path, lines: Lines, layout: Layout) -> Iterator[Row]:
    start, separator, header, columns = layout
    while header is None and start and _is_id(trimmed(lines[start - 1][1])):  # a row whose caption is empty
        start -= 1
    named = len(_unpadded(header)) if header else max(columns.image, *columns.captions) + 1
    if header and named > 2:
        split = "" if columns.split is None else f", splits from {header[columns.split]!r}"
        captions = some([repr(header[i]) for i in columns.captions])
        say(f"{path}: images from {header[columns.image]!r}, captions from {captions}{split}.")
    for place, line, cells in records(path, lines, start, separator, columns.image, header is not None):
        if header is None and not any(map(_is_id, cells)) and find_columns(tuple(cells)):
            continue  # a header that sorting moved far down
        yield from columns.rows(place, _fitted(cells, line, layout, named, place))


def records(
    path: Path, lines: Lines, start: int, separator: str, image: int, headed: bool = True
) -> Iterator[tuple[str, str, list[str]]]:
    """The place, first line and cells of each row of a table whose header, or first row, is at `start`.

    Sorting a sheet, or adding to its top, puts rows above the header. They name an image as those below do.
    """
    header = _unpadded(cells_at(lines, start, separator)[0]) if headed else None
    below = (cells for _, cells in _split(lines, start + 1, separator) if cells != header)
    first = "".join(next(below, [])[image : image + 1])
    names_image = is_file_name if is_file_name(first.partition("#")[0]) else _is_id
    for at, cells in _split(lines, 0, separator):
        (number, line), name = lines[at], "".join(cells[image : image + 1])
        place = f"{path}, line {number}"
        if cells == header:
            continue
        if at >= start or (headed and len(cells) > 1 and names_image(re.sub(r"#\d+$", "", name))):
            yield place, line.strip("\n"), cells
        elif headed and re.search(r"[,;|\t]", trimmed(line)) and _lists_a_photo(line):
            raise InputError(
                f"{place} is a row that does not fit the header below it. Give it those columns."
            )
        else:
            note_title(path, number, line.strip())


def _split(lines: Lines, at: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record that has text, and where it starts."""
    while at < len(lines):
        cells, used = cells_at(lines, at, separator)
        if trimmed("".join(cells)):
            yield at, _unpadded(cells)
        at += used


def _lists_a_photo(line: str) -> bool:
    cells = (cell.strip(' "\n') for cell in re.split(r"[,;|\t]", line))
    return any(is_file_name(cell) and " " not in cell for cell in cells)


def _fitted(cells: list[str], line: str, layout: Layout, named: int, place: str) -> list[str]:
    """The row with one cell for each named column."""
    _, separator, header, columns = layout
    raw, caption = line.split(separator), columns.captions[-1]
    is_last = columns.captions == [named - 1]
    if is_last and len(cells) == caption and (both := re.fullmatch(r"(\d+)\s+(.+)", cells[-1])):
        return [*cells[:-1], *both.groups()]  # results.csv has a row that lacks its second pipe
    prose = '"' not in line and all(part[:1] in " " for part in raw[caption + 1 :]) and separator != "\t"
    pushed = (
        header and prose and len(raw) > len(header) and raw[caption + 1].strip() and raw[caption][:1] != " "
    )
    if len(cells) <= named and not pushed:
        return cells + [""] * (named - len(cells))
    # Typed by hand, the last column may hold the separator. A spreadsheet would have padded the header.
    typed = len(header) == named if header else all(part[:1] in " 0123456789" for part in raw[named:])
    if (
        is_last
        and typed
        and separator != "\t"
        and len(cells) == len(_unpadded([part.strip() for part in raw]))
    ):
        return [*cells[:caption], line.split(separator, caption)[-1]]
    raise InputError(
        f"{place} has {len(raw)} cells, and there are {named} named columns. Name every column in a header "
        f"row, and put a caption that holds {separator!r} in quotation marks."
    )


def cells_at(lines: Lines, at: int, separator: str) -> tuple[list[str], int]:
    """The record that starts at a line, and how many lines it takes.

    A quotation mark that is not CSV's is part of the caption, and never swallows the rows below.
    """
    line, used = lines[at][1], 1
    cells = line.split(separator)
    if '"' in line:
        below = (text for _, text in lines[at + 1 : at + MAX_LINES_A_CELL])
        record = chain(
            [line.rstrip(" ")], takewhile(lambda text: not _starts_a_row(text, line, separator), below)
        )
        reader = csv.reader(record, delimiter=separator, strict=True, skipinitialspace=True)
        try:
            cells, used = next(reader), reader.line_num
        except csv.Error:
            cells = [unquoted(cell.strip()) for cell in cells]
    return [cell.strip() for cell in cells], used


def _starts_a_row(line: str, above: str, separator: str) -> bool:
    cells = [cell.strip(' "\n') for cell in line.split(separator)]
    names_image = is_file_name if is_file_name(above.partition(separator)[0].strip(' "')) else _is_id
    return len(cells) > 1 and (names_image(cells[0]) or (is_file_name(cells[-1]) and '"' not in line))


def _is_id(cell: str) -> bool:
    return is_file_name(cell) or re.fullmatch(r"[\w./#-]*\d{2}[\w./#-]*|\d", cell) is not None


def _unpadded(cells: list[str]) -> list[str]:
    return cells[: max((i + 1 for i, cell in enumerate(cells) if cell), default=0)]
