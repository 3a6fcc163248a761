"""`caption --out`: a file that a person may edit at any time, and that a stopped job can carry on.

Results go to `<out>.partial` as they come. At the end they are put into the file as it is then, and only
where a caption is blank or is one that --overwrite was given for.
"""

import hashlib
import json
import os
import shutil
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

from captionplan.inference.sheets import SHEETS, Entry, Row, Sheet
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import say
from captionplan.runtime.storage import fingerprint, turn, write_text, written_whole


class CaptionFile:
    def __init__(self, path: Path, photos: Iterable[Path], carry_on: bool, overwrite: bool) -> None:
        if path.suffix.lower() not in SHEETS or path.is_dir():
            raise InputError(f"--out needs a file name that ends in {', '.join(SHEETS)}, not {path}.")
        self.path, self.carry_on, self.overwrite = path, carry_on, overwrite
        self.read = SHEETS[path.suffix.lower()]
        photos = list(photos)
        self.read.check([photo.name for photo in photos])
        real = path.resolve() if path.is_symlink() else path
        self.journal = real.with_name(f"{real.name}.partial")
        self.lock = real.with_name(f".{real.name}.lock")
        self.photo = _Spellings(photos, path)
        self.old_file: str | None = None  # the digest of the file that --overwrite was given for
        self.old_cells: set[str] | None = set()  # and of its cells. None if they could not be read
        self.done: set[str] = set()
        self.begun = False

    def has(self, image: str | int) -> bool:
        return self.photo(str(image)) in self.done

    @contextmanager
    def open(self) -> Iterator[None]:
        with turn(self.lock, f"Another job is writing {self.path}. Wait for it, or choose another --out."):
            try:
                self._look()
                with self._advising():
                    yield
                    if self.begun or not self.overwrite:
                        revise(self.path, self._merged)
                        self.journal.unlink(missing_ok=True)
            finally:
                self.lock.unlink(missing_ok=True)

    def add(self, entries: list[Entry]) -> None:
        """One image's. A job that has saved none has changed nothing."""
        if not self.begun:  # writing the journal again drops a line that a kill cut short
            cells = None if self.old_cells is None else sorted(self.old_cells)
            stopped = [] if self.overwrite else self._results()
            write_text(self.journal, "".join(map(_line, [{"file": self.old_file, "cells": cells}, *stopped])))
            self.begun = True
        with self.journal.open("a", encoding="utf-8") as journal:
            journal.write(_line(entries))
        self.done.add(self.photo(str(entries[0]["image"])))

    @contextmanager
    def _advising(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if self.begun or (self.carry_on and self.journal.exists()):
                say(f"What is done is in {self.journal}. Add --skip-existing to carry on from it.")
            raise

    def _look(self) -> None:
        data = content_of(self.path)
        if self.overwrite:
            self._give_up(data)
            return
        if self.path.exists() and not self.carry_on:
            raise InputError(f"{self.path} already exists. Add --skip-existing to add to it, or --overwrite.")
        if (stopped := self._results()) and not self.carry_on:
            raise InputError(
                f"{self.journal} has a stopped job's captions. Add --skip-existing to go on, or --overwrite."
            )
        if isinstance(head := next(self._journal(), None), dict):
            self.old_file, cells = head.get("file"), head.get("cells")
            self.old_cells = None if cells is None else set(cells)
        elif head == "replacing" and data:  # the first journals do not say what the file had
            self.old_cells = None
            if self.path.stat().st_mtime_ns <= self.journal.stat().st_mtime_ns:
                self._give_up(data)
        self.done = self._captioned(self._sheet(data)) | {self.photo(str(own[0]["image"])) for own in stopped}

    def _give_up(self, data: bytes) -> None:
        self.old_file, self.old_cells = digest(data), None
        with suppress(InputError):
            self.old_cells = {_mark(row, key) for row in self.read(self.path, data).rows for key in row.cells}

    def _sheet(self, data: bytes) -> Sheet:
        if not data or digest(data) == self.old_file:
            return self.read(self.path, b"")
        if self.old_cells is None:
            raise InputError(
                f"{self.path} has changed since --overwrite was given for it, and its old captions cannot be "
                "told from corrections. Move it aside, and go on with --skip-existing."
            )
        return self.read(self.path, data)

    def _is_old(self, row: Row, key: object) -> bool:
        return bool(self.old_cells and _mark(row, key) in self.old_cells)

    def _is_free(self, row: Row, key: object) -> bool:
        return _is_blank(row.cells.get(key)) or self._is_old(row, key)

    def _captioned(self, sheet: Sheet) -> set[str]:
        return {self.photo(row.image) for row in sheet.rows if not self._is_free(row, "caption")}

    def _merged(self, data: bytes) -> bytes:
        """A photo's free row is filled where it stands. Of the other old rows, only what was added stays."""
        sheet = self._sheet(data)
        captioned, free = self._captioned(sheet), defaultdict[str, list[Row]](list)
        for row in sheet.rows:
            if row.image and self._is_free(row, "caption"):
                free[self.photo(row.image)].append(row)
        for entries in self._results():
            if (photo := self.photo(str(entries[0]["image"]))) in captioned:
                continue
            captioned.add(photo)
            for cells in map(sheet.cells, entries):
                if free[photo]:
                    row = free[photo].pop(0)
                    cells = {key: cells[key] for key in cells if key != "image" and self._is_free(row, key)}
                else:
                    sheet.rows.append(row := Row({}))
                row.cells, row.text = row.cells | cells, None
        gone = set()
        for row in (row for rows in free.values() for row in rows if self._is_old(row, "caption")):
            if all(self._is_free(row, key) for key in row.cells):
                gone.add(row)
            else:
                row.cells["caption"], row.text = "", None
        if data and digest(data) != self.old_file and not gone and all(row.text for row in sheet.rows):
            return data
        sheet.rows = [row for row in sheet.rows if row not in gone]
        return sheet.content()

    def _results(self) -> list[list[Entry]]:
        return [line for line in self._journal() if line and isinstance(line, list)]

    def _journal(self) -> Iterator[Any]:
        with suppress(FileNotFoundError), self.journal.open("rb") as journal:
            for number, line in enumerate(journal, start=1):
                try:
                    yield json.loads(line.strip() or "[]")
                except ValueError as error:
                    if line.endswith(b"\n"):  # or else a kill cut it short
                        raise InputError(f"{self.journal}, line {number} is damaged. Remove it.") from error


class _Spellings:
    """One name for a photo, however its path is written. A stored image's id is its own name."""

    def __init__(self, photos: Iterable[Path], out: Path) -> None:
        self.out, self.names = out, {str(photo): place(photo) for photo in photos}
        self.photos = set(self.names.values())

    def __call__(self, image: str) -> str:
        if self.photos and image and image not in self.names:
            self.names[image] = self._found(image)
        return self.names.get(image, image)

    def _found(self, image: str) -> str:
        """From here, or from the file's folder, or else as the end of one photo's path."""
        for path in (Path(image), self.out.parent / image):
            with suppress(OSError, ValueError):  # a cell may hold anything
                if path.is_file():
                    own = place(path)
                    return own if own in self.photos else self._files.get(_file(path), own)
        if not (ending := self._endings.get(_parts(image))):
            return image
        fewest = min(photo.count("/") for photo in ending)
        if len(nearest := sorted(photo for photo in ending if photo.count("/") == fewest)) > 1:
            raise InputError(f"{self.out}: {image} could be {some(nearest)}. Write its folder too.")
        return nearest[0]

    @cached_property
    def _files(self) -> dict[tuple[int, int], str]:
        return {_file(Path(photo)): photo for photo in self.photos if Path(photo).exists()}

    @cached_property
    def _endings(self) -> dict[tuple[str, ...], set[str]]:
        endings = defaultdict(set)
        for name, photo in self.names.items():
            for parts in (_parts(name), _parts(photo)) if photo in self.photos else ():
                for start in range(len(parts)):
                    endings[parts[start:]].add(photo)
        return endings


def revise(path: Path, change: Callable[[bytes], bytes]) -> None:
    """Replace a file by a `change` of what it holds. If someone saves it meanwhile, start from theirs."""
    path = path.resolve()  # a link stays one
    while (after := change(before := content_of(path))) != before:
        with suppress(_SavedError):
            with written_whole(path) as temporary:
                with temporary.open("wb") as file:
                    file.write(after)
                    file.flush()
                    os.fsync(file.fileno())  # the slow part comes before the last look
                with suppress(OSError):
                    shutil.copymode(path, temporary)
                if content_of(path) != before:
                    raise _SavedError
            return


class _SavedError(Exception):
    """By someone else."""


def content_of(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def place(path: Path) -> str:
    """Links to one file from two names in a folder stay two photos."""
    return str(path.parent.resolve() / path.name)


def _file(path: Path) -> tuple[int, int]:
    return (found := path.stat()).st_dev, found.st_ino


def _parts(image: str) -> tuple[str, ...]:
    plain = unicodedata.normalize("NFC", image).casefold().replace("\\", "/")
    return tuple(part for part in PurePath(plain).parts if part != "..")


def _mark(row: Row, key: object) -> str:
    return fingerprint([row.image, key, row.cells.get(key)])


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _line(content: object) -> str:
    return json.dumps(content, ensure_ascii=False) + "\n"
