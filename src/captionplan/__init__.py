"""Image captioners that plan before they write.

    >>> model = captionplan.load()
    >>> model.caption("photo.jpg", plan=["grass", "dog"])

These names, `captionplan.extend` and the command are the public interface. Other modules are internal.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from captionplan.runtime.errors import NOT_ON_WINDOWS, InputError
from captionplan.runtime.imports import without_collection

__version__ = "0.1.0"
__all__ = ["InputError", "Model", "Result", "load", "score", "train"]

if TYPE_CHECKING:
    from captionplan.api import Model, Result, load, score, train
else:

    def __getattr__(name: str) -> object:
        """torch is imported on first use, so that `captionplan --help` stays quick."""
        if name not in __all__:
            raise AttributeError(f"module 'captionplan' has no attribute {name!r}")
        if sys.platform == "win32":
            raise InputError(NOT_ON_WINDOWS)
        with without_collection():
            return getattr(import_module("captionplan.api"), name)

    def __dir__() -> list[str]:
        return __all__
