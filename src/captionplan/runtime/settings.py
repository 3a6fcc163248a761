"""Settings as typed dataclasses: their dotted keys, their bounds, and the one check of plain values."""

import difflib
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import MISSING, Field, asdict, field, fields, is_dataclass
from functools import cache
from typing import Any, NamedTuple, TypeVar, get_type_hints

from captionplan.runtime.errors import InputError

Number = TypeVar("Number", int, float)

MOST_CAPTIONS = 100  # an image
WEIGHTED_SUMS = ("reward", "best_by")  # a stage's keys that take one metric, or several with weights


def bounded(default: Number, low: float, high: float = math.inf) -> Number:
    """A dataclass field whose value must be finite and lie in [low, high]."""
    limits = {"ge": low} | ({} if high == math.inf else {"le": high})
    limits |= {"allow_inf_nan": False} if isinstance(default, float) else {}
    return field(default=default, metadata=limits)


class Fault(NamedTuple):
    place: tuple[str | int, ...]
    value: Any
    reason: str

    @property
    def key(self) -> str:
        return ".".join(map(str, self.place))

    def __str__(self) -> str:
        return f"{self.key} cannot be {self.value!r}. {self.reason}."


def validated(kind: Any, values: object, message: Callable[[Fault], str] = str, strict: bool = False) -> Any:
    """Plain `values` as a `kind`, such as a dataclass or a TypedDict. `message` words the first fault."""
    from pydantic import ValidationError  # which `--help` can do without

    try:
        return _adapter(kind).validate_python((values,), strict=strict)[0]
    except ValidationError as error:
        first = error.errors()[0]
        fault = Fault(first["loc"][1:], first["input"], first["msg"].removeprefix("Value error, "))
        raise InputError(message(fault)) from error


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter

    # A dataclass takes a configuration only from what holds it.
    return TypeAdapter(tuple[kind], config=ConfigDict(coerce_numbers_to_str=True))


def declared(kind: Any, prefix: str = "") -> Iterator[tuple[str, Any, Field[Any]]]:
    """Each dotted key of a dataclass, with its type and its field."""
    hints = get_type_hints(kind)
    for setting in fields(kind):
        if is_dataclass(hints[setting.name]):
            yield from declared(hints[setting.name], f"{prefix}{setting.name}.")
        else:
            yield prefix + setting.name, hints[setting.name], setting


def defaults_of(kind: Any) -> dict[str, Any]:
    """As plain values, with OmegaConf's `???` where there is none."""
    found: dict[str, Any] = {}
    for setting in fields(kind):
        value: Any = setting.default if setting.default_factory is MISSING else setting.default_factory()
        found[setting.name] = (
            "???" if value is MISSING else asdict(value) if is_dataclass(type(value)) else value
        )
    return found


def suggestion(key: str, valid: Collection[str]) -> str:
    """For a key that is not among the `valid` ones."""
    if inside := [known for known in valid if known.startswith(f"{key}.")]:
        return f"It is a section, with keys such as {inside[0]}."
    if whole := [known for known in valid if key.startswith(f"{known}.")]:
        return f"Set {whole[0]} as a whole."
    nearest = [known for known in valid if known.endswith(f".{key}")]
    return f"Did you mean {' or '.join(nearest or difflib.get_close_matches(key.lower(), valid, 1, 0))}?"


def flatten(tree: Mapping[str, Any], prefix: str = "", whole: Collection[str] = ()) -> dict[str, Any]:
    """Nested settings under dotted keys. A mapping whose own name is in `whole` stays one value."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and str(key).rpartition(".")[2] not in whole:
            flat |= flatten(value, f"{prefix}{key}.", whole)
        else:
            flat[f"{prefix}{key}"] = value
    return flat
