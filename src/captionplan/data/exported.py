"""A checkpoint's contents as Hugging Face's Hub keeps a model: model.safetensors and config.json."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from captionplan.data.storage import Format, written_whole
from captionplan.errors import InputError

FORMAT = Format("export", 1)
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
        temporary.write_bytes(save(copies, {"format": "pt", "id": content["id"]}))
        FORMAT.write_json(folder / CONFIG, config)


def load_exported(weights: Path) -> dict[str, Any]:
    if not (path := weights.with_name(CONFIG)).is_file():
        raise InputError(f"{weights} has no {CONFIG} beside it. Copy the whole folder that `export` wrote.")
    config = FORMAT.read_json(path)
    try:
        with safe_open(weights, "pt") as file:
            belongs = (file.metadata() or {}).get("id") == config.get("id")
        tensors = load_file(weights)
    except SafetensorError as error:
        raise InputError(f"{weights} is cut short, or is a Git LFS pointer. Download it again.") from error
    if not belongs:
        raise InputError(f"{weights} and {path} are of different models. Export it again.")

    def filled(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if list(value) == ["tensor"]:
            return tensors.pop(value["tensor"])
        return {key: filled(inner) for key, inner in value.items()}

    try:
        return filled(config) | {"weights": tensors}
    except KeyError as error:
        raise InputError(f"{weights} lacks the tensor {error} that {path} names. Export it again.") from error
