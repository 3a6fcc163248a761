"""Lines of a text file that a person saved."""

from collections.abc import Iterator
from pathlib import Path

from captionplan.errors import InputError
from captionplan.progress import say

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


def lines(path: Path, limit: int = MAX_LINE) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), start=1):
                if len(line) > limit:
                    raise InputError(
                        f"{path}, line {number}: over {limit:,} characters. Is it the right file?"
                    )
                if number == 1 and "\0" in line[:100]:
                    raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
                yield number, line
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def note_title(path: Path, number: int, line: str) -> None:
    say(f"{path}, line {number}: taken as a title, and skipped: {line[:60]!r}")


def unquoted(cell: str) -> str:
    """A cell without the quotation marks that a spreadsheet puts around it."""
    if len(cell) >= 2 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', ""):
        return cell[1:-1].replace('""', '"').strip()
    return cell


def whole_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
