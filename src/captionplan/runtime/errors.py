"""The one exception that the command line turns into a short message and exit status 2."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

BAD_PATH = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)
NOT_ON_WINDOWS = (
    "Windows lacks the locks and signals that keep saved work whole. Use WSL 2 (`wsl --install`)."
)


class InputError(Exception):
    """A fault in what the user gave. The message names the file, the place and the remedy."""


class NotThere(InputError):
    """A plan names a thing that one image lacks. It is no fault of the plan, or of the other images."""


@contextmanager
def flags_as(names: Mapping[str, str]) -> Iterator[None]:
    """Messages name flags. This renames them for a caller that has arguments or keys in their place.

    A flag inside a quoted command, such as `prepare --parser`, stays.
    """
    try:
        yield
    except InputError as error:
        pieces = re.split(r"(`[^`]*`|(?<![\w/-])--[a-z-]+)", str(error))
        error.args = ("".join(names.get(piece, piece) for piece in pieces),)
        raise


@contextmanager
def bad_paths_refused() -> Iterator[None]:
    try:
        yield
    except BAD_PATH as error:
        raise InputError(f"{error}. Check the path.") from error


def some(names: Sequence[object], limit: int = 5) -> str:
    """The first few of a list that may be long, for a message."""
    shown = ", ".join(str(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"
