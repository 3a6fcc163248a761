"""Checks on `--out`, made before the work, so that nothing is replaced by accident."""

from collections.abc import Sequence
from pathlib import Path

from captionplan.errors import InputError


def check_free(folder: Path, names: Sequence[str], overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    for name in names:
        if (folder / name).exists() and not overwrite:
            raise InputError(f"{folder / name} already exists. Choose another --out, or add --overwrite.")


def check_features_out(out: Path, overwrite: bool) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file name, such as {out / 'features.h5'}.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} already exists. Choose another --out, or add --overwrite.")


def check_results_out(out: Path) -> None:
    """Earlier results may be replaced, and nothing else."""
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file name, such as {out / 'results.json'}.")
    if out.is_file():
        with out.open("rb") as file:
            if (
                not b"".join(file.read(100).split()).startswith((b'[{"image_id"', b'[{"caption"'))
                and file.tell()
            ):
                raise InputError(f"{out} exists and is not a results file. Choose another --out.")
    elif not next(parent for parent in out.resolve().parents if parent.exists()).is_dir():
        raise InputError(f"{out} is inside a file, not a folder. Choose another --out.")
