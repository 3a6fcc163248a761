"""HDF5, safetensors and NumPy files as named arrays, none of which is read before it is sliced."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from safetensors import SafetensorError, safe_open

from captionplan.data.hdf5 import open_hdf5
from captionplan.errors import InputError

SUFFIXES = (".safetensors", ".npy", ".npz")  # HDF5 is known by its content
MAX_UNPACKED = 8_000_000_000  # bytes of an .npz, which has to be read whole

Arrays = Mapping[str, Any]  # each has a `shape`, and gives a NumPy array for `[row]` or `[()]`


@contextmanager
def open_arrays(path: Path) -> Iterator[Arrays]:
    suffix = path.suffix.lower()
    opener = {".safetensors": _safetensors, ".npy": _npy, ".npz": _npz}.get(suffix, _hdf5)
    try:
        file, arrays = opener(path)
    except PermissionError:
        raise
    except (
        OSError,
        ValueError,
        EOFError,
        RuntimeError,
        SafetensorError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        if "allow_pickle" in str(error) or "Python objects" in str(error):
            raise InputError(
                f"{path} holds pickled objects, which are not read. Save plain arrays."
            ) from error
        raise InputError(
            f"{path} is cut short or damaged, so the download looks to have failed. Download it again."
        ) from error
    with file:
        yield arrays


def _hdf5(path: Path) -> tuple[Any, Arrays]:
    file = open_hdf5(path)
    if "format" in file.attrs and "offsets" in file:
        raise InputError(f"{path} is already a features file. Give it to `captionplan prepare`.")
    arrays: dict[str, _Stored] = {}

    def note(name: str, found: Any) -> None:
        if isinstance(found, h5py.Dataset):
            arrays[name] = _Stored(found.shape or (), lambda at: file[name][at])

    file.visititems(note)
    return file, arrays


def _safetensors(path: Path) -> tuple[Any, Arrays]:
    """Through torch, since NumPy has no bfloat16."""
    file = safe_open(path, "pt")

    def read(name: str, at: Any) -> np.ndarray:
        tensor = file.get_tensor(name) if at == () else file.get_slice(name)[at]
        return (tensor.float() if tensor.is_floating_point() else tensor).numpy()

    names = file.keys()
    return file, {
        name: _Stored(tuple(file.get_slice(name).get_shape()), partial(read, name)) for name in names
    }


def _npy(path: Path) -> tuple[Any, Arrays]:
    return nullcontext(), {"features": np.load(path, mmap_mode="r")}


def _npz(path: Path) -> tuple[Any, Arrays]:
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED:
            raise InputError(f"{path} unpacks to over {MAX_UNPACKED:,} bytes. Save it as .npy or HDF5.")
    with np.load(path) as file:
        return nullcontext(), dict(file)


@dataclass(frozen=True)
class _Stored:
    shape: tuple[int, ...]
    read: Callable[[Any], Any]

    def __getitem__(self, at: Any) -> np.ndarray:
        return np.asarray(self.read(at))
