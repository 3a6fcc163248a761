"""`${oc.env:NAME}` in a recipe. Text from it may be a secret, so what is shared has the reference instead."""

import os
import re
from collections.abc import Iterator
from typing import Any, cast, get_args

from omegaconf import DictConfig, OmegaConf

from captionplan.settings import WEIGHTED_SUMS, declared, flatten

_VARIABLE = re.compile(r"\$\{\s*oc\.env:\s*['\"]?(\w+)")
_CALL = re.compile(r"\$\{(?!\s*oc\.env:|[\w.]+\})")  # of any other resolver
_OPENING = re.compile(r"(\\*)\$\{")  # with its backslashes, each of which has to be escaped too
_CHOICES = (
    *WEIGHTED_SUMS,
    "stages",
    "search",
    "planner",
    "freeze",
    "held_out",
)  # text that a checkpoint cannot do without


def references(*typed: tuple[type, DictConfig]) -> dict[str, str]:
    """From each free text that holds a variable's value to the text as it was written."""
    texts = []
    for kind, config in typed:
        as_written, as_meant = (
            flatten(cast(dict[str, Any], OmegaConf.to_container(config, resolve=way)))
            for way in (False, True)
        )
        fixed = {key for key, hint, _ in declared(kind) if not _holds_text(hint)}
        for key in as_written.keys() & as_meant.keys():
            is_free = key not in fixed and not set(key.split(".")) & set(_CHOICES)
            texts += [(*both, is_free) for both in _texts(as_written[key], as_meant[key])]
    names = [name for written, _, _ in texts for name in _VARIABLE.findall(written)]
    values = [os.environ[name] for name in names if os.environ.get(name)]
    public = {meant for written, meant, is_free in texts if not is_free or "${" not in written}
    return {
        meant: written
        for written, meant, _ in texts
        if meant not in public and any(value in meant for value in values)
    }


def as_stored(key: str, value: Any) -> Any:
    """A checkpoint's value. Only its network's keys are looked up, and only where the variables are set."""
    if isinstance(value, dict):
        return {name: as_stored(key, inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [as_stored(key, inner) for inner in value]
    if not isinstance(value, str):
        return value
    names = _VARIABLE.findall(value)
    is_known = key.startswith("model.") and names and all(name in os.environ for name in names)
    return value if is_known and not _CALL.search(value) else _OPENING.sub(r"\1\1\\${", value)


def _holds_text(hint: Any) -> bool:
    return hint in (str, Any) or any(map(_holds_text, get_args(hint)))


def _texts(written: Any, meant: Any) -> Iterator[tuple[str, str]]:
    """Each text inside a value, as it was written and as it is meant."""
    if isinstance(written, dict):
        written, meant = list(written.values()), list(meant.values())
    if isinstance(written, list):
        for both in zip(written, meant, strict=True):
            yield from _texts(*both)
    elif isinstance(meant, str):
        yield str(written), meant
