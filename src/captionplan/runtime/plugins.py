"""From a name that a user gives to a class: one that is built in, or theirs, as `module:Class`.

A stored file can hold such a name too, and importing a module runs it. So `resolve`, through which every
name goes, refuses a module unless the user named it or said to trust all code.
"""

import json
import pkgutil
import re
import sys
from collections import UserDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say

_NAME = re.compile(r"[\w.]+:[\w.]+")


@dataclass
class Trust:
    """The code that one command, or one model in Python, may run."""

    everything: bool = False
    names: set[str] = field(default_factory=set)  # that the user gave

    def reset(self) -> None:
        self.everything, self.names = False, set()

    def has_module(self, module: str) -> bool:
        return _is_ours(module) or any(name.startswith(f"{module}:") for name in self.names)


PROCESS = Trust()  # the command's, which its threads share
_trust = ContextVar("trust", default=PROCESS)


def current_trust() -> Trust:
    return _trust.get()


@contextmanager
def trusting(trust: Trust) -> Iterator[None]:
    """For this block and this thread alone."""
    token = _trust.set(trust)
    try:
        yield
    finally:
        _trust.reset(token)


def vouch(given: object) -> None:
    """Allow each `module:Class` in plain values that the user gave. Never pass it what a file stored."""
    _trust.get().names.update(_NAME.findall(json.dumps(given, default=str, ensure_ascii=False)))


def resolve(what: str, name: str, built_in: Mapping[str, Any]) -> Any:
    """`what` is the key or flag that gave the name. A built-in name may be in any letter case."""
    if ":" not in name:
        for known, found in built_in.items():
            if known.casefold() == name.casefold():
                return found
        raise InputError(f"{what} is {name!r}. Use one of {', '.join(built_in)}, or `your.module:Class`.")
    module, _, attribute = name.partition(":")
    if module.endswith(".py") or not _NAME.fullmatch(name):
        raise InputError(
            f"{what} is {name!r}. Write a module's name with no .py or folder, as in mine:Thing."
        )
    trust = _trust.get()
    is_vouched = trust.everything or name in trust.names
    refusal = InputError(
        f"{what} is {name} in a stored file, and importing that would run its code. If you trust whoever "
        "made the file, add --trust-code."
    )
    if not (is_vouched or (trust.has_module(module) and "." not in attribute)):
        raise refusal
    try:
        _announce(what, name)
        found = pkgutil.resolve_name(name)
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
    # A module also holds all that it imports, and most of this package's functions are no one's part.
    home = str(getattr(found, "__module__", ""))
    is_part = isinstance(found, type) if _is_ours(home) else trust.has_module(home) or _within(home, module)
    if not (is_vouched or is_part):
        raise refusal
    return found


def _within(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.")


def _is_ours(module: str) -> bool:
    return _within(module, "captionplan")


def _announce(what: str, name: str) -> None:
    """Say which file a name stands for, as two folders may have a module of that name."""
    package = re.split(r"[.:]", name)[0]
    is_new = package not in ("", "captionplan") and name.partition(":")[0] not in sys.modules
    if is_new and (found := find_spec(package)):
        place = found.origin or next(iter(found.submodule_search_locations or [package]))
        say(f"{what} is {name}, so the code in {place} will be imported.")


class LazyClasses(UserDict[str, Any]):
    """Classes by name. One that is given as `module:Class` is imported when it is looked up."""

    def __getitem__(self, name: str) -> Any:
        found = self.data[name]
        return pkgutil.resolve_name(found) if isinstance(found, str) else found
