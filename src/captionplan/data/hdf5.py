"""Opening and writing HDF5 files on any file system, a full one included."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from captionplan.data.storage import written_whole
from captionplan.runtime.locks import NO_LOCKS


def open_hdf5(path: Path, **options: Any) -> h5py.File:
    """To read. HDF5 refuses one process two handles that lock differently, so its default is tried first."""
    try:
        return h5py.File(path, **options)
    except OSError as error:
        if error.errno in NO_LOCKS or "unable to lock" in str(error):
            return h5py.File(path, locking=False, **options)
        raise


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
