"""Finding records under the paths that a user gives."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from captionplan.data.record import FOLDER, FORMAT, Record
from captionplan.errors import InputError

MAX_BYTES = 500_000_000
STAMP = f'"{FORMAT.stamp()["format"]}"'.encode()


def gather(paths: Sequence[Path]) -> list[Record]:
    """In a folder, files of other kinds are passed over. Records with no scores are left out."""
    records = []
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no record or folder at {path}. `evaluate` and `study` make records.")
        found = [_read(file) for file in (_records_in(path) if path.is_dir() else [path])]
        if not (scored := [record for record in found if record.scores]):
            raise InputError(f"{path} holds no record with scores. `evaluate` and `study` make those.")
        records += scored
    return records


def _read(path: Path) -> Record:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, so it cannot be a record.")
    return Record.load(path)


def _records_in(folder: Path) -> Iterator[Path]:
    """Of a run's or a study's folder, only `records` is read: a study's runs have copies of their own."""
    if (folder / FOLDER).is_dir():
        yield from _records_in(folder / FOLDER)
        return
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.is_symlink() and not path.name.startswith("."):
            yield from _records_in(path)
        elif is_record(path):
            yield path


def is_record(path: Path) -> bool:
    is_json = path.suffix.lower() == ".json" and path.is_file()
    return is_json and path.stat().st_size <= MAX_BYTES and STAMP in path.read_bytes()
