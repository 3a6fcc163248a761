"""A checkpoint's contents as Hugging Face's Hub keeps a model: model.safetensors and config.json."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from captionplan.data.storage import Format, read_json, written_whole
from captionplan.errors import InputError
from captionplan.runtime.migrations import ends_in_zeros

FORMAT = Format("export", 2)
WEIGHTS, CONFIG = "model.safetensors", "config.json"
EXTRA = "checkpoint"  # begins the names of the tensors that are not the network's


def save_exported(folder: Path, content: dict[str, Any]) -> None:
    tensors = dict(content["weights"])

    def described(value: Any, name: str) -> Any:
        if isinstance(value, Tensor):
            tensors[name] = value
            return {"tensor": name}
        if isinstance(value, dict):
            return {key: described(inner, f"{name}/{key}") for key, inner in value.items()}
        return value

    config = described({key: value for key, value in content.items() if key != "weights"}, EXTRA)
    copies = {
        name: tensor.contiguous().clone() for name, tensor in tensors.items()
    }  # tied weights share memory
    with written_whole(folder / WEIGHTS) as temporary:
        about = {"format": "pt", "id": content["id"], "crc32": _checksum(copies)}
        temporary.write_bytes(save(copies, about))
        FORMAT.write_json(folder / CONFIG, config)


def load_exported(weights: Path) -> dict[str, Any]:
    if not (path := weights.with_name(CONFIG)).is_file():
        raise InputError(f"{weights} has no {CONFIG} beside it. Copy the whole folder that `export` wrote.")
    FORMAT.check(config := read_json(path), path)
    try:
        with safe_open(weights, "pt") as file:
            about = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    except SafetensorError as error:
        raise InputError(f"{weights} is cut short, or is a Git LFS pointer. Download it again.") from error
    if "crc32" in about:
        is_damaged = about["crc32"] != _checksum(tensors)
    else:
        is_damaged = ends_in_zeros([tensor.numpy() for tensor in tensors.values()])
    if is_damaged:
        raise InputError(f"{weights} is damaged: it is not as it was written. Download or export it again.")
    if "id" in config and about.get("id") != config["id"]:
        raise InputError(f"{weights} and {path} are of different models. Export it again.")

    def filled(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if list(value) == ["tensor"]:
            return tensors.pop(str(value["tensor"]))
        return {key: filled(inner) for key, inner in value.items()}

    try:
        return FORMAT.unstamped(filled(config) | {"weights": tensors}, path)
    except KeyError as error:
        raise InputError(f"{weights} lacks the tensor {error} that {path} names. Export it again.") from error


def _bytes(tensor: Tensor) -> Any:
    return tensor.detach().reshape(-1).view(torch.uint8).numpy() if tensor.numel() else b""


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    total = 0
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {list(tensor.shape)}".encode(), total)
        total = zlib.crc32(_bytes(tensor), total)
    return f"{total:08x}"
