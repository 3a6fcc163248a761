"""Files of tensors and plain values, which open without unpickling anything else.

Each is a zip archive, so it has a checksum of every part. torch writes those, and does not check them.
"""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.utils.serialization import config

from captionplan.data.storage import Format, written_whole
from captionplan.errors import InputError


def save_tensors(path: Path, form: Format, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # writing a file itself, torch would hide a full disk behind an error of its own
    with config.patch("save.compute_crc32", True):  # type: ignore[attr-defined]
        torch.save(form.stamp() | content, buffer)
    with written_whole(path) as temporary:
        temporary.write_bytes(buffer.getbuffer())


def load_tensors(path: Path, form: Format, remedy: str) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if part := archive.testzip():
                    raise ValueError(f"{part} does not match its checksum")
            file.seek(0)
            stored = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged archive or pickle can raise nearly anything
            raise InputError(f"{path} is not a whole checkpoint. {remedy}") from error
    return form.unstamped(stored, path, remedy)
