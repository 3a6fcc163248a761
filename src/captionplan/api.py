"""The Python interface. Its names are imported from `captionplan`, and docs/python.md describes them."""

import json
import logging
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from captionplan.experiments import score as score_texts
from captionplan.inference.model import AnyPath, Model
from captionplan.inference.model import Result as Result
from captionplan.models.catalogue import method_of, shipped_model
from captionplan.runtime.errors import InputError, bad_paths_refused, flags_as
from captionplan.runtime.plugins import Trust, trusting
from captionplan.runtime.settings import WEIGHTED_SUMS, flatten
from captionplan.training.recipes import load_recipe


def dotted(overrides: Mapping[str, Any] | Sequence[str] | None) -> list[str]:
    """As the command line's `key=value`."""
    if isinstance(overrides, Mapping):
        values = flatten(overrides).items()
        return [f"{key}={_typed_out(key, value)}" for key, value in values]
    listed = [overrides] if isinstance(overrides, str) else overrides or []
    if not isinstance(listed, Sequence) or not all(isinstance(override, str) for override in listed):
        raise InputError('Give `overrides` as a dict, or as a list of strings such as "scst.lr=1e-5".')
    return list(listed)


def _typed_out(key: str, value: object) -> str:
    if key.rpartition(".")[2] in WEIGHTED_SUMS:  # which are kept as the text that they are given in
        return _as_text(value)
    return json.dumps(value, default=_as_text, ensure_ascii=False)


def _as_text(value: object) -> str:
    return f"{value.__module__}:{value.__qualname__}" if isinstance(value, type) else str(value)


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    """Put back Lightning's log levels and torch's generators, and raise what a Python caller expects."""
    known = list(logging.root.manager.loggerDict)
    levels = {name: logging.getLogger(name).level for name in known if name.startswith("lightning")}
    gpus = [0] if torch.cuda.is_available() else []
    try:
        with torch.random.fork_rng(gpus), torch.enable_grad(), bad_paths_refused():
            yield
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:
            raise KeyboardInterrupt from None
        raise
    finally:
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)


ARGUMENTS = {
    **{f"--{name}": f"`{name}`" for name in ("run", "stage", "data", "through", "init")},
    **{f"--{name}": f"`{name}`" for name in ("metrics", "references", "objects", "photos")},
    "--set": "`overrides`",
    "--from": "`first`",
    "--overwrite": "`overwrite=True`",
    "--trust-code": "`trust_code=True`",
}

# Only its caller can name code.
score = trusting(Trust(everything=True))(flags_as(ARGUMENTS)(score_texts.score))


def load(
    run: AnyPath | None = None,
    *,
    stage: str | None = None,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    trust_code: bool = False,
) -> Model:
    """A run folder, a checkpoint, or a model that ships: "wordplan" (the default), "hsplan" or "compcap".

    `overrides` change how it searches, as the commands' `--set` does. `trust_code` lets it import the modules
    that the model names, which runs them.
    """
    path, changes = Path(run or shipped_model(stage=stage)).expanduser(), dotted(overrides)
    with trusting(Trust(trust_code)), flags_as(ARGUMENTS):
        return Model(path, stage, changes)


def train(
    recipe: AnyPath,
    data: AnyPath,
    run: AnyPath,
    *,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    first: str | None = None,
    through: str | None = None,
    init: AnyPath | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
) -> Model | None:
    """Train a recipe's missing stages on one device, as the `train` command does. `first` is its `--from`.

    Returns the model after the last of them, or None if it cannot write yet.
    Ctrl-C saves and raises KeyboardInterrupt, and the same call then carries on.
    `trust_code` is for an `init` that names modules which the recipe does not.
    """
    from captionplan.training import train as training  # Lightning is slow to import

    paths = {"recipe": recipe, "data": data, "run": run, "init": init or ""}
    for name, path in paths.items():
        if not isinstance(path, str | PathLike):
            raise InputError(f"`{name}` has to be a name or a path, not {type(path).__name__}.")
    data, run = Path(data).expanduser(), Path(run).expanduser()
    start = Path(init).expanduser() if init else None
    with leaving_no_trace(), trusting(Trust(trust_code)), flags_as(ARGUMENTS):
        settings = load_recipe(str(Path(recipe).expanduser()), dotted(overrides), source="`overrides`")
        last = training.train(settings, data, run, through, start, overwrite, first=first)
        if method_of(settings).missing(last.trained_stages):
            return None
        return Model(run, last.stage)
