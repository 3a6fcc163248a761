"""What every stored thing has in common: it is written whole or not at all, and names its format."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from captionplan.errors import InputError
from captionplan.runtime.migrations import up_to_date
from captionplan.settings import Fault, validated

Synonyms = list[list[str | bool | list[str]]]  # a dataset's, as they are stored


@dataclass(frozen=True)
class Format:
    name: str
    version: int

    def stamp(self) -> dict[str, Any]:
        return {"format": f"captionplan-{self.name}", "version": self.version}

    def check(self, header: object, path: Path, remedy: str = "") -> None:
        if not isinstance(header, Mapping) or header.get("format") != self.stamp()["format"]:
            raise InputError(f"{path} is not a captionplan {self.name} file. {remedy}".strip())
        if header.get("version") not in range(1, self.version + 1):
            raise InputError(
                f"{path} has format version {header.get('version')}, and this captionplan reads "
                f"up to version {self.version}. Upgrade captionplan."
            )

    def write_json(self, path: Path, content: Mapping[str, Any]) -> None:
        write_json(path, self.stamp() | dict(content))

    def read_json(self, path: Path, shape: Any = Any) -> dict[str, Any]:
        """`shape` is a TypedDict of what it has to hold."""
        content = self.unstamped(read_json(path), path)
        check_shape(content, shape, path)
        return content

    def unstamped(self, content: Any, path: Path, remedy: str = "") -> dict[str, Any]:
        """What a file of this format holds besides its stamp, in today's form."""
        self.check(content, path, remedy)
        held = {key: value for key, value in content.items() if key not in self.stamp()}
        with suppress(LookupError, TypeError, AttributeError):  # `check_shape` says better what is damaged
            up_to_date(self.name, content["version"], held)
        return held


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write to, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())  # or a machine that dies could keep the new name and not the bytes
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with written_whole(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or make it again.") from error


def check_shape(content: object, shape: Any, path: Path, strict: bool = True) -> Any:
    """Refuse a stored file with a key missing or of another type, before anything trips over it."""

    def message(fault: Fault) -> str:
        return f"{path} is damaged ({fault.key}: {fault.reason}). Restore it, or make it again."

    return content if shape is Any else validated(shape, content, message, strict)


def fingerprint(content: object) -> str:
    """A short, stable name for plain values."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def slug(name: str) -> str:
    """A name as part of a file's. It gets a fingerprint where more than its letter case would be lost."""
    plain = re.sub(r"[^a-z0-9.]+", "-", name.lower()).strip("-.")[:60]
    return (
        plain if plain == name.lower().replace(" ", "-") else f"{plain}-{fingerprint(name)[:4]}".lstrip("-")
    )
