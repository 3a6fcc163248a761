"""`${oc.env:NAME}` in a recipe. Text from it may be a secret, so what is shared has the reference instead."""

import os
import re
from collections.abc import Iterator
from typing import Any

from omegaconf import AnyNode, DictConfig, ListConfig, StringNode

from captionplan.settings import WEIGHTED_SUMS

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


def references(*configs: DictConfig) -> dict[str, str]:
    """From each free text that holds a variable's value to the text as it was written."""
    texts = [text for config in configs for text in _texts(config)]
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


def _texts(config: DictConfig | ListConfig, is_free: bool = True) -> Iterator[tuple[str, str, bool]]:
    """Each text as it was written and as it is meant, and whether it could be anything."""
    keys: Any = config.keys() if isinstance(config, DictConfig) else range(len(config))
    for key in keys:
        node: Any = config._get_node(key)
        free = is_free and key not in _CHOICES
        if isinstance(value := config[key], DictConfig | ListConfig):
            yield from _texts(value, free)
        elif isinstance(value, str):
            yield str(node._value()), value, free and isinstance(node, StringNode | AnyNode)
