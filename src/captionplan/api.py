"""The Python interface. Its names are imported from `captionplan`, and docs/python.md describes them."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from captionplan.errors import InputError, flags_as
from captionplan.evaluation import score_texts
from captionplan.inference.predictor import AnyPath, Model
from captionplan.inference.predictor import Result as Result
from captionplan.methods.catalogue import method_of, shipped_model
from captionplan.plugins import Trust, trusting
from captionplan.runs.recipe import load_recipe
from captionplan.training.in_python import dotted, leaving_no_trace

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
