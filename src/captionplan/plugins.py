"""From a name that a user gives to a class: one that is built in, or theirs, as `module:Class`."""

import pkgutil
import re
import sys
from collections import UserDict
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from captionplan.errors import InputError
from captionplan.progress import say


def resolve(what: str, name: str, built_in: Mapping[str, Any]) -> Any:
    """`what` is the key or flag that gave the name. A built-in name may be in any letter case."""
    if ":" not in name:
        for known, found in built_in.items():
            if known.casefold() == name.casefold():
                return found
        raise InputError(f"{what} is {name!r}. Use one of {', '.join(built_in)}, or `your.module:Class`.")
    try:
        _announce(what, name)
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{what} is {name!r}, but {error}. Install it, or put it on PYTHONPATH. "
            "The current folder counts only with PYTHONPATH=."
        ) from error


def _announce(what: str, name: str) -> None:
    """A checkpoint from someone else may name any module, and importing one runs it."""
    package = re.split(r"[.:]", name)[0]
    is_new = package not in ("", "captionplan") and name.partition(":")[0] not in sys.modules
    if is_new and (found := find_spec(package)):
        place = found.origin or next(iter(found.submodule_search_locations or [package]))
        say(f"{what} is {name}, so the code in {place} will be imported.")


class Deferred(UserDict[str, Any]):
    """Classes by name. One that is given as `module:Class` is imported when it is looked up."""

    def __getitem__(self, name: str) -> Any:
        found = self.data[name]
        return pkgutil.resolve_name(found) if isinstance(found, str) else found
