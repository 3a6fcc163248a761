"""Lines of a text file that a person saved."""

import re
from collections.abc import Iterator
from pathlib import Path

from captionplan.errors import InputError
from captionplan.ingest.downloads import check_not_binary
from captionplan.ingest.workbooks import is_workbook, workbook_text
from captionplan.progress import say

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
