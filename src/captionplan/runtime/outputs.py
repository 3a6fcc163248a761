"""Checks on `--out`, made before the work, so that nothing is replaced by accident."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from captionplan.errors import InputError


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
