"""What training needs in a process that is someone else's, such as a notebook's."""

import json
import logging
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from captionplan.errors import InputError
from captionplan.settings import flatten

BAD_PATH = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)


def dotted(overrides: Mapping[str, Any] | Sequence[str] | None) -> list[str]:
    """As the command line's `key=value`."""
    if isinstance(overrides, Mapping):
        values = flatten(overrides).items()
        return [f"{key}={json.dumps(value, default=_as_text, ensure_ascii=False)}" for key, value in values]
    listed = [overrides] if isinstance(overrides, str) else overrides or []
    if not isinstance(listed, Sequence) or not all(isinstance(override, str) for override in listed):
        raise InputError('Give `overrides` as a dict, or as a list of strings such as "scst.lr=1e-5".')
    return list(listed)


def _as_text(value: object) -> str:
    return f"{value.__module__}:{value.__qualname__}" if isinstance(value, type) else str(value)


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    """Put back Lightning's log levels and torch's generators, and raise what a Python caller expects."""
    known = list(logging.root.manager.loggerDict)
    levels = {name: logging.getLogger(name).level for name in known if name.startswith("lightning")}
    gpus = [0] if torch.cuda.is_available() else []
    try:
        with torch.random.fork_rng(gpus), torch.enable_grad():
            yield
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:
            raise KeyboardInterrupt from None
        raise
    except BAD_PATH as error:
        raise InputError(f"{error}. Check the path.") from error
    finally:
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
