"""The text of a file that a person saved."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import say

# Excel's workbooks, as the text that saving one with tabs would give.

MAX_UNPACKED = 500_000_000  # bytes
MAX_COLUMNS = 1000


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm") and zipfile.is_zipfile(path)


def workbook_text(path: Path) -> str:
    from openpyxl import load_workbook  # slow to import

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED:
                raise InputError(f"{path} unpacks to over {MAX_UNPACKED:,} bytes. Save it as CSV.")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles
            book = load_workbook(file, read_only=True, data_only=True)
            texts = {
                sheet.title: _text(path, sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"
            }
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise InputError(f"{path} is not a whole Excel workbook. Save it again.") from error
    filled = [name for name, text in texts.items() if text.strip()]
    if len(filled) > 1:
        raise InputError(f"{path} has several sheets: {some(filled)}. Save the one to read by itself.")
    return texts[filled[0]] if filled else ""


def _text(path: Path, sheet: Any) -> str:
    sheet.reset_dimensions()  # which other programs write wrongly
    writer = csv.writer(written := io.StringIO(), delimiter="\t", lineterminator="\n")
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        if any(cell is not None for cell in row[MAX_COLUMNS:]):
            raise InputError(f"{path}, row {number}: over {MAX_COLUMNS:,} columns. Is it the right file?")
        cells = ["" if cell is None else " ".join(str(cell).split()) for cell in row[:MAX_COLUMNS]]
        writer.writerow(cells if any(cells) else [])
    return written.getvalue()


# Files that are not what their names say, because a download failed or was never unpacked.

_FAILED = {
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype|!--|\?xml|html|head|body|meta|title|script|h1)": "a web page",
    rb"version https://git-lfs": "a Git LFS pointer",
    rb"\s*\Z": "empty",
}
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
_BINARY = {
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"PAR1": "a Parquet table",
    rb"ARROW1|\xff\xff\xff\xff": "an Arrow table",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x89HDF": "an HDF5 file",
    rb"(?s)PK\x03\x04.{26}[^/]*/(?:data\.pkl|\.format_version)": "a PyTorch file",
    rb"(?s)PK\x03\x04.{26}[\w ]*\.npy": "a file of NumPy arrays",
    rb"\xff\xd8\xff|\x89PNG": "a photo",
    rb"%PDF": "a PDF",
    rb"SQLite format": "a database",
}
_ARCHIVE = rb"(?s)PK\x03\x04|\x1f\x8b|.{257}ustar"


def failed_download(path: Path) -> str | None:
    for pattern, what in _FAILED.items():
        if re.match(pattern, _head(path)):
            return f"is {what}, so the download looks to have failed"
    return None


def check_not_binary(path: Path) -> None:
    for pattern, what in _BINARY.items():
        if re.match(pattern, _head(path)):
            raise InputError(
                f"{path} is {what}, which is not read here. docs/inputs.md lists the forms to save it in."
            )


def check_download(path: Path) -> None:
    if fault := failed_download(path):
        raise InputError(f"{path} {fault}. Download it again.")
    if path.suffix.lower() in _OTHER_WORKBOOKS and re.match(rb"PK\x03\x04|\xd0\xcf", _head(path)):
        raise InputError(f"{path} is a kind of spreadsheet that is not read. Save it as .xlsx or CSV.")
    if re.match(_ARCHIVE, _head(path)) and not is_workbook(path):
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            raise InputError(f"{path} is not a whole Excel workbook. Save it again.")
        check_not_binary(path)
        raise InputError(f"{path} is an archive. Unpack it, and give that.")


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


# Lines of a text file that a person saved.

MAX_BYTES = 1_000_000_000
MAX_LINE = 100_000  # characters
MAX_TITLE_LINES = 10

WESTERN = "cp1252"  # what Excel's plain CSV is, in western Europe and the Americas
# Such a file does not name its code page. These are the same bytes in every Latin code page of Windows.
_CERTAIN = frozenset("äöüÄÖÜßéÉóÓ‘’“”„«»–—…•€°©®™×§±")  # noqa: RUF001
# These are other letters in Czech or Polish, so the text around them has to read as a western language.
_WESTERN_LETTERS = frozenset("àáâãåæçèêëìíîïñòôõøùúûœÀÁÂÃÅÆÇÈÊËÌÍÎÏÑÒÔÕØÙÚÛŒ¡¿ºª½¼¾²")
_CODE_PAGES = [WESTERN, "cp1250", "cp1254", "cp1257"]
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", *_CODE_PAGES]
_LATIN_WORD = re.compile(r".*([a-z0-9]|[A-Z].*[A-Z]).*|\W*[AIÀÈÉàèéå]?\W*")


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
    return decoded(path, path.read_bytes())[0].replace("\r\n", "\n").replace("\r", "\n")


def decoded(path: Path, data: bytes) -> tuple[str, str]:
    """The text of a file's bytes, and its codec: `utf-8`, `utf-8-sig`, `utf-16` or `WESTERN`."""
    import chardet  # slow to import

    remedy = 'Save it as UTF-8, which Excel calls "CSV UTF-8".'
    # Rows of plain English would outvote a foreign one.
    telling = b"\n".join(line for line in data.splitlines() if not line.isascii())
    found = chardet.detect(
        telling,
        max_bytes=len(telling) + 1,
        include_encodings=_ENCODINGS,
        no_match_encoding="utf-8",
        compat_names=False,
    )["encoding"]
    try:
        text = data.decode(encoding := WESTERN if found in _CODE_PAGES else found or "utf-8")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text, or has damaged characters. {remedy}") from error
    if "\0" in text[:100]:
        raise InputError(f"{path} is not UTF-8 text. {remedy}")
    if found in _CODE_PAGES:
        agreed = data.decode(found, "replace") == text
        if word := _doubtful_word(text, _CERTAIN | _WESTERN_LETTERS if agreed else _CERTAIN):
            number = text.count("\n", 0, word.start()) + 1
            raise InputError(
                f"{path} is not UTF-8 text, or has damaged characters, so {word[0][:40]!r} on line {number} "
                f"cannot be read for certain. {remedy}"
            )
    return text, encoding


def _doubtful_word(text: str, allowed: frozenset[str]) -> re.Match[str] | None:
    """Other scripts use the same bytes, but not in words that have plain letters too."""
    for word in re.finditer(r'(?:(?!£\d)[^\s,;|".!?()])+', text):
        if not word[0].isascii():
            own = [letter for letter in word[0] if not letter.isascii()]
            if not (_LATIN_WORD.fullmatch(word[0]) and allowed.issuperset(own)):
                return word
    return None


def as_text_cell(text: str) -> str:
    """A spreadsheet would run it as a formula if it began with one of these signs."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
