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
    module, _, attribute = name.partition(":")
    if module.endswith(".py") or not re.fullmatch(r"[\w.]+:[\w.]+", name):
        raise InputError(
            f"{what} is {name!r}. Write a module's name with no .py or folder, as in mine:Thing."
        )
    try:
        _announce(what, name)
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        is_absent = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
        remedy = "Install it, or put it on PYTHONPATH. The current folder counts only with PYTHONPATH=."
        if not is_absent:
            remedy = (
                f"Check the spelling of {attribute}."
                if module in sys.modules
                else f"{module} fails as it is imported."
            )
        raise InputError(f"{what} is {name!r}, but {error}. {remedy}") from error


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
