"""Safe writing: whole files that name their format, locks, and the checks on `--out`."""

import errno
import fcntl
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any
from weakref import WeakSet

from captionplan.runtime.errors import InputError
from captionplan.runtime.migrations import up_to_date
from captionplan.runtime.progress import say
from captionplan.runtime.settings import Fault, validated

# What every stored thing has in common: it is written whole or not at all, and names its format.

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


# The one kind of lock, between jobs and between threads. Lustre and some NFS mounts have none.

NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)  # the last is the kernel's own ENOTSUPP

_open: WeakSet[FileIO] = WeakSet()


@contextmanager
def turn(path: Path, refusal: str | None = None) -> Iterator[None]:
    """Hold the lock file `path`. Wait for whoever has it or, given a `refusal`, raise that at once.

    Where nothing can be locked, go ahead. The holder may remove the file as the last thing it does.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with FileIO(path, "a") as file:
            _open.add(file)
            if _take(file, path, refusal):
                yield
                return


def _take(file: FileIO, path: Path, refusal: str | None) -> bool:
    """False if its last holder removed the file, so that a lock on it would keep nobody out."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if refusal else 0))
    except OSError as error:
        if refusal and error.errno in (errno.EAGAIN, errno.EACCES):
            raise InputError(refusal) from None
        if error.errno not in NO_LOCKS:
            raise
        if refusal:
            say(f"{path.parent} cannot be locked ({error.strerror}), so a second job would not be noticed.")
        return True
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


def _leave_to_the_parent() -> None:
    """A forked loader worker can outlive its job, and must not keep the next one out."""
    for file in list(_open):
        file.close()


os.register_at_fork(after_in_child=_leave_to_the_parent)


# Checks on `--out`, made before the work, so that nothing is replaced by accident.


def check_writable(folder: Path) -> None:
    """It, or the nearest folder above it that exists. Only trying tells, on a network's file system."""
    there = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not there.is_dir():
        raise InputError(f"{folder} is inside a file, not a folder. Choose another place.")
    try:
        tempfile.TemporaryFile(dir=there).close()
    except OSError as error:
        raise InputError(
            f"Nothing can be written in {there}: {error.strerror}. Choose another place."
        ) from error


def check_free(folder: Path, names: Sequence[str], overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    for name in names:
        if (folder / name).exists() and not overwrite:
            raise InputError(f"{folder / name} already exists. Choose another --out, or add --overwrite.")
    check_writable(folder)


def check_features_out(out: Path, overwrite: bool) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file name, such as {out / 'features.h5'}.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} already exists. Choose another --out, or add --overwrite.")
    check_writable(out.parent)


def check_results_out(out: Path) -> None:
    _check_replaces_its_like(out, "results.json", "a results file", rb'\s*\[\s*{\s*"(image_id|caption)"')


def check_gallery_out(out: Path) -> None:
    _check_replaces_its_like(out, "gallery.html", "a gallery", rb"(?s).*<title>captionplan gallery<")


def _check_replaces_its_like(out: Path, example: str, what: str, beginning: bytes) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file name, such as {out / example}.")
    if out.is_file():
        with out.open("rb") as file:
            if (head := file.read(1000)) and not re.match(beginning, head):
                raise InputError(f"{out} exists and is not {what}. Choose another --out.")
    check_writable(out.parent)
