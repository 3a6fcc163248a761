"""Lines of a text file that a person saved."""

import codecs
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from bs4 import UnicodeDammit

from captionplan.errors import InputError
from captionplan.ingest.downloads import check_not_binary
from captionplan.ingest.workbooks import is_workbook, workbook_text
from captionplan.progress import say

MAX_BYTES = 1_000_000_000
WESTERN = "windows-1252"  # what Excel's plain CSV is, in western Europe and the Americas
MAX_LINE = 100_000  # characters
MAX_TITLE_LINES = 10


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that has text, trimmed, with its number."""
    for number, line in lines(path):
        if text := trimmed(line):
            yield number, text


def trimmed(line: str) -> str:
    """A line less the empty cells that a spreadsheet pads it with."""
    return line.strip().strip(",;\t ")


def lines(path: Path) -> Iterator[tuple[int, str]]:
    return lines_of(path, whole_text(path))


def lines_of(path: Path, text: str) -> Iterator[tuple[int, str]]:
    return _numbered(path, (found[0] for found in re.finditer(r".*\n|.+", text)), MAX_LINE)


def streamed_lines(path: Path, limit: int) -> Iterator[tuple[int, str]]:
    """For a file that a program wrote, which may be larger than memory."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from _numbered(path, iter(lambda: file.readline(limit + 1), ""), limit)
    except UnicodeDecodeError as error:
        check_not_binary(path)
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def _numbered(path: Path, found: Iterator[str], limit: int) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(found, start=1):
        if len(line) > limit:
            raise InputError(f"{path}, line {number}: over {limit:,} characters. Is it the right file?")
        yield number, line


def note_title(path: Path, number: int, line: str) -> None:
    say(f"{path}, line {number}: taken as a title, and skipped: {line[:60]!r}")


def unquoted(cell: str) -> str:
    """A cell without the quotation marks that a spreadsheet puts around it."""
    if len(cell) >= 2 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', ""):
        return cell[1:-1].replace('""', '"').strip()
    return cell


def whole_text(path: Path) -> str:
    """With `\\n` for every line ending. A workbook is its rows, with tabs between their cells."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes. Is it the right file?")
    if is_workbook(path):
        return workbook_text(path)
    check_not_binary(path)
    if (data := path.read_bytes()) in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE):
        return ""
    decoded = UnicodeDammit(data, user_encodings=["utf-8", WESTERN])
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    if (
        "\0" in text[:100]
        or decoded.contains_replacement_characters
        or not encoding.startswith(("utf", WESTERN))
    ):
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if encoding == WESTERN:
        if len(re.findall(rb"[\xc2-\xf4][\x80-\xbf]+", data)) > data.decode(errors="replace").count("\ufffd"):
            raise InputError(
                f"{path} is UTF-8 text with some damaged characters. Correct them, and save it again."
            )
        _note_western(path, next((word for word in text.split() if not word.isascii()), ""))
    return text.replace("\r\n", "\n").replace("\r", "\n")


@cache
def _note_western(path: Path, word: str) -> None:
    say(f"{path} is read as Western European text. If {word[:40]!r} is wrong, save the file as UTF-8.")
