"""Opening and writing HDF5 files on any file system, a full one included."""

import io
import mmap
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from captionplan.data.storage import written_whole
from captionplan.runtime.locks import NO_LOCKS

_HEAP = b"GCOL\x01\0\0\0"  # begins each of the blocks in which HDF5 keeps strings


def open_hdf5(path: Path, **options: Any) -> h5py.File:
    """To read. HDF5 refuses one process two handles that lock differently, so its default is tried first."""
    try:
        return h5py.File(path, **options)
    except OSError as error:
        if error.errno in NO_LOCKS or "unable to lock" in str(error):
            return h5py.File(path, locking=False, **options)
        raise


def check_heaps(path: Path) -> None:
    """Raise ValueError if a block of strings has zeros for an entry, on which HDF5 would loop for ever."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        end = 0
        while (start := content.find(_HEAP, end)) >= 0:
            at = start + 16
            end = max(at, min(len(content), start + int.from_bytes(content[start + 8 : at], "little")))
            while at + 16 <= end:
                number, size = struct.unpack_from("<H6xQ", content, at)
                if not (number or size):
                    raise ValueError("its strings are damaged")
                at += 16 + -(-size // 8) * 8 if number else size


class _Quiet(io.FileIO):
    """It keeps a failed write from HDF5, which cannot close a file after one, and crashes at exit."""

    fault: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        try:
            while rest and self.fault is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.fault = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.fault = self.fault or error
            return 0

    def check(self) -> None:
        if self.fault is not None:
            raise self.fault


@contextmanager
def written_hdf5(path: Path) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """The file, and a check to call between writes, which raises once the disk is full."""
    with written_whole(path) as temporary, _Quiet(temporary, "w+") as stream:
        try:
            with h5py.File(stream, "w") as file:
                yield file, stream.check
        finally:
            stream.check()
