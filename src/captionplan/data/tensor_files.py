"""Files of tensors and plain values, which open without unpickling anything else."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from captionplan.data.storage import Format, written_whole
from captionplan.errors import InputError


def save_tensors(path: Path, form: Format, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # writing a file itself, torch would hide a full disk behind an error of its own
    torch.save(form.stamp() | content, buffer)
    with written_whole(path) as temporary:
        temporary.write_bytes(buffer.getbuffer())


def load_tensors(path: Path, form: Format, remedy: str) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            stored = torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError, OSError) as error:
            raise InputError(f"{path} is not a whole checkpoint. {remedy}") from error
    return form.unstamped(stored, path, remedy)
