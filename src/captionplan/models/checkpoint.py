"""A trained model as it is stored: a checkpoint, or an export. See docs/formats.md."""

import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, NotRequired, Self

import torch
from pydantic import Field, InstanceOf
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from torch.utils.serialization import config
from typing_extensions import TypedDict

from captionplan.data.batch import Scaling
from captionplan.data.dataset import Dataset
from captionplan.data.inventory import Inventory
from captionplan.data.vocabulary import Vocabulary
from captionplan.runtime.errors import InputError
from captionplan.runtime.migrations import ends_in_zeros
from captionplan.runtime.storage import Format, Synonyms, check_shape, read_json, written_whole
from captionplan.text.lexicon import Relation
from captionplan.vision.features import FeatureFile, RenumberedFeatures
from captionplan.vision.image import FeatureKind
from captionplan.vision.tagger import Tagger
from captionplan.vision.tags import RetaggedFeatures

# Files of tensors and plain values, which open without unpickling anything else.
# Each is a zip archive, so it has a checksum of every part. torch writes those, and does not check them.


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


# A checkpoint's contents as Hugging Face's Hub keeps a model: model.safetensors and config.json.

EXPORT = Format("export", 2)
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
        EXPORT.write_json(folder / CONFIG, config)


def load_exported(weights: Path) -> dict[str, Any]:
    if not (path := weights.with_name(CONFIG)).is_file():
        raise InputError(f"{weights} has no {CONFIG} beside it. Copy the whole folder that `export` wrote.")
    EXPORT.check(config := read_json(path), path)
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
        return EXPORT.unstamped(filled(config) | {"weights": tensors}, path)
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


# A trained model, with all it needs to caption without its dataset. See docs/formats.md.

FORMAT = Format("checkpoint", 2)

_Tensors = dict[str, InstanceOf[Tensor]]


class _Named(TypedDict):
    name: str


class _Kind(TypedDict):
    source: _Named
    width: Annotated[int, Field(ge=0)]
    global_width: Annotated[int, Field(ge=0)]
    objects: list[str]
    attributes: list[str]


class _Inventory(TypedDict):
    phrases: list[Sequence[int]]
    connectors: list[Sequence[int]]
    threshold: int


class _Tagger(TypedDict):
    reads: _Kind
    objects: list[str]
    attributes: list[str]
    weights: _Tensors


class _Recipe(TypedDict):
    model: _Named


class _Dataset(_Named):
    fingerprint: str
    made_up_splits: NotRequired[str]


class _Cost(TypedDict):
    stage: str
    seconds: float
    device: str


class _Stored(TypedDict):
    """What a checkpoint's file must hold. See docs/formats.md."""

    stage: str
    id: str
    parent: dict[str, str] | None
    recipe: _Recipe
    dataset: _Dataset
    vocabulary: list[str]
    inventory: _Inventory | None
    kind: _Kind
    seen: _Tensors
    scaling: _Tensors | None
    weights: _Tensors
    scales: NotRequired[_Tensors]
    validation: dict[str, float]
    cost: Annotated[list[_Cost], Field(min_length=1)]
    tagger: _Tagger | None
    synonyms: Synonyms
    spellings: dict[str, str]


@dataclass(frozen=True)
class Checkpoint:
    stage: str
    id: str  # a fingerprint of the stage's settings and its parent
    parent: dict[str, str] | None  # the stage and id of the checkpoint that this one started from
    recipe: dict[str, Any]
    dataset: dict[str, str]  # the name and fingerprint of what it was trained on
    vocabulary: Vocabulary
    inventory: Inventory | None  # CompCap's
    kind: FeatureKind
    seen: dict[str, Tensor]  # the rows that it or an ancestor trained on, by features fingerprint
    scaling: Scaling | None
    weights: dict[str, Tensor]
    validation: dict[str, float]  # the metrics of these weights, and their epoch
    cost: list[dict[str, Any]]  # one entry for this stage and for each before it
    tagger: Tagger | None = None  # which gave `kind` its labels
    synonyms: list[Relation] = field(default_factory=list)  # its dataset's, for typed plans
    spellings: dict[str, str] = field(default_factory=dict)  # of the words that are written with capitals

    def save(self, path: Path, small: bool = False) -> None:
        """`small` rounds each matrix to a byte a weight, with a scale for each row, and narrows integers."""
        scales = {
            name: matrix.float().abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / 127
            for name, matrix in self.weights.items()
            if small and matrix.ndim == 2 and matrix.is_floating_point()
        }
        rounded = {
            name: (self.weights[name] / scale).round().to(torch.int8) for name, scale in scales.items()
        }
        narrowed = {
            name: numbers.to(torch.int16)
            for name, numbers in self.weights.items()
            if small and numbers.dtype == torch.int32 and (numbers.abs() < 2**15).all()
        }
        save_tensors(
            path, FORMAT, self.plain() | {"weights": self.weights | rounded | narrowed, "scales": scales}
        )

    def plain(self) -> dict[str, Any]:
        """Tensors and plain values."""
        return vars(self) | {
            "synonyms": list(map(list, self.synonyms)),
            "vocabulary": self.vocabulary.words,
            "inventory": self.inventory and asdict(self.inventory),
            "kind": asdict(self.kind),
            "scaling": self.scaling and self.scaling._asdict(),
            "tagger": self.tagger and _plain_tagger(self.tagger),
        }

    @classmethod
    def load(cls, path: Path) -> Self:
        if path.suffix == ".safetensors":
            stored = load_exported(path)
            path = path.with_name(CONFIG)
        else:
            stored = load_tensors(path, FORMAT, "Give a stage's model.ckpt, or delete a damaged one.")
        check_shape(stored, _Stored, path)
        try:
            return cls._typed(stored)
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(
                f"{path} is of a model with a part missing or changed ({error}). Get it again."
            ) from error

    @classmethod
    def _typed(cls, stored: dict[str, Any]) -> Self:
        weights, scales = stored["weights"], stored.pop("scales", {})
        typed: dict[str, Any] = {
            "weights": weights | {name: weights[name] * scale for name, scale in scales.items()},
            "synonyms": [Relation(*line) for line in stored["synonyms"]],
            "vocabulary": Vocabulary(stored["vocabulary"]),
            "inventory": stored["inventory"] and _inventory(**stored["inventory"]),
            "kind": FeatureKind(**stored["kind"]),
            "scaling": stored["scaling"] and Scaling(**stored["scaling"]),
            "tagger": stored["tagger"] and _tagger(**stored["tagger"]),
        }
        return cls(**stored | typed)

    @property
    def trained_stages(self) -> set[str]:
        return {entry["stage"] for entry in self.cost}

    @property
    def reads(self) -> FeatureKind:
        """The features as they are stored, before any tagger."""
        return self.tagger.reads if self.tagger else self.kind

    def has_seen(self, dataset: Dataset, images: Sequence[int]) -> set[int]:
        """Those of `images` that this model was trained on, perhaps under other split lists."""
        rows = set(self.seen.get(dataset.features.fingerprint, torch.empty(0)).tolist())
        return {image for image in images if dataset.images[image].row in rows}

    def view(self, dataset: Dataset) -> Dataset:
        """The dataset under the labels that this model knows. Another kind of features is refused."""
        features = dataset.features
        ours = self.reads
        theirs = features.tagger.reads if features.tagger else features.kind
        if ours != theirs and not self.tagger and ours.with_labels_of(theirs) == ours and theirs.labelled:
            return replace(dataset, features=RenumberedFeatures(features.path, ours))
        if ours != theirs:
            raise InputError(
                f"The checkpoint reads features from {ours}, but {dataset.folder} has features from "
                f"{theirs}. Make the features in the same way, or train a model on these."
            )
        if self.labels_alike(features):
            return dataset
        path = features.path
        return replace(
            dataset, features=RetaggedFeatures(path, self.tagger) if self.tagger else FeatureFile(path)
        )

    def labels_alike(self, other: "FeatureFile | Checkpoint") -> bool:
        return (self.tagger and self.tagger.fingerprint) == (other.tagger and other.tagger.fingerprint)


def _inventory(phrases: list[Sequence[int]], connectors: list[Sequence[int]], threshold: int) -> Inventory:
    return Inventory(list(map(tuple, phrases)), list(map(tuple, connectors)), threshold)


def _plain_tagger(tagger: Tagger) -> dict[str, Any]:
    return asdict(tagger) | {"weights": {name: torch.tensor(array) for name, array in tagger.weights.items()}}


def _tagger(reads: dict[str, Any], weights: dict[str, Tensor], **names: list[str]) -> Tagger:
    return Tagger(FeatureKind(**reads), weights={name: w.numpy() for name, w in weights.items()}, **names)
