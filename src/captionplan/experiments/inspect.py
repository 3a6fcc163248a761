"""`inspect`: what a features file, a dataset, a run, a checkpoint or a shipped model holds."""

from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from captionplan import shipped
from captionplan.data.boxes import agreement
from captionplan.data.dataset import MANIFEST, SPLITS, Dataset
from captionplan.data.inventory import count_inventory, rebuilt_whole
from captionplan.models.checkpoint import WEIGHTS, Checkpoint
from captionplan.runtime.errors import InputError
from captionplan.text.tokens import tokenize
from captionplan.training.run_folder import RECORDS, StageFolder, find_checkpoint, stage_folders
from captionplan.vision.features import FeatureFile

# `inspect` for a run folder or a checkpoint.


def inspect_models(path: Path) -> dict[str, Any]:
    if not path.is_dir() or StageFolder(path.parent, path.name).finished or (path / WEIGHTS).is_file():
        return _checkpoint(Checkpoint.load(find_checkpoint(path)))
    stages = {folder.name: _stage(folder) for folder in stage_folders(path)}
    if not stages:
        raise InputError(f"{path} is neither a dataset nor a run folder. `prepare` and `train` make those.")
    return {"stages": stages, "records": sorted(record.name for record in (path / RECORDS).glob("*.json"))}


def _stage(folder: StageFolder) -> dict[str, Any]:
    if not folder.finished:
        return {"finished": False}
    checkpoint = Checkpoint.load(folder.checkpoint)
    split = {"split": "made up"} if "val" in checkpoint.dataset.get("made_up_splits", "") else {}
    return {"finished": True, **checkpoint.validation, **split, "seconds": checkpoint.cost[-1]["seconds"]}


def _checkpoint(checkpoint: Checkpoint) -> dict[str, Any]:
    return {
        "stage": checkpoint.stage,
        "id": checkpoint.id,
        "parent": checkpoint.parent,
        "dataset": checkpoint.dataset,
        "features": str(checkpoint.kind),
        "vocabulary": len(checkpoint.vocabulary),
        "parameters": sum(tensor.numel() for tensor in checkpoint.weights.values()),
        "validation": checkpoint.validation,
        "recipe": checkpoint.recipe,
    }


LABELS_LISTED = 20


def inspect(path: Path, plans: int = 0) -> dict[str, Any]:
    """For a dataset, `plans` adds that many training captions, each beside its oracle plan."""
    if not path.exists() and not shipped.find(path):
        raise InputError(
            f"There is nothing at {path}. Give a features file, dataset, run or checkpoint, or a shipped "
            f"model: {' or '.join(shipped.names())}."
        )
    if (path / MANIFEST).is_file():
        dataset = Dataset.load(path)
        return _dataset(dataset) | ({"plans": _plans(dataset, plans)} if plans else {})
    if plans:
        raise InputError(f"--plans needs a dataset folder, and {path} is not one.")
    if path.is_file() and (path.suffix.lower() in (".h5", ".hdf5") or h5py.is_hdf5(path)):
        return _features(FeatureFile(path))

    return inspect_models(path)


def _features(features: FeatureFile) -> dict[str, Any]:
    return {
        "images": len(features),
        "regions": int(features.offsets[-1]),
        "width": features.kind.width,
        "labelled": bool(features.top_label_counts),
        "top_labels": dict(islice(features.top_label_counts.items(), LABELS_LISTED)),
        "source": features.kind.source,
    }


def _dataset(dataset: Dataset) -> dict[str, Any]:
    rows, tagger = [image.row for image in dataset.images], dataset.features.tagger
    return (
        _features(dataset.features)
        | {
            "images": len(rows),
            "regions": int(np.diff(dataset.features.offsets)[rows].sum()),
            "captions": len(dataset.tokens),
            "vocabulary": len(dataset.vocabulary),
            "splits": {split: len(dataset.split(split)) for split in SPLITS},
            "made_up_splits": dataset.made_up,
            "tagger": tagger and {"objects": len(tagger.objects), "attributes": len(tagger.attributes)},
            "coverage": dataset.coverage and asdict(dataset.coverage),
            "trees": _trees(dataset),
            "fingerprint": dataset.fingerprint,
        }
        | ({"text": dataset.text.captions} if dataset.text else {})
        | ({"boxes": len(dataset.boxes.rows.values)} if dataset.boxes else {})
        | (
            {"guessed_plans": agreement(dataset.plans, dataset.guessed_plans, _training(dataset))}
            if dataset.guessed_plans
            else {}
        )
    )


def _training(dataset: Dataset) -> list[int]:
    return [caption for image in dataset.split("train") for caption in dataset.captions_of(image)]


def _trees(dataset: Dataset) -> dict[str, Any] | None:
    if dataset.parses is None:
        return None
    inventory, usable = count_inventory(dataset), int(dataset.parses.usable.sum())
    return {
        "parser": dataset.parses.parser,
        "usable": usable,
        "unusable": len(dataset.tokens) - usable,
        "count_threshold": inventory.threshold,
        "phrases": len(inventory.phrases),
        "connectors": len(inventory.connectors),
        "train_rebuilt_whole": rebuilt_whole(inventory, dataset, "train"),
        "val_rebuilt_whole": rebuilt_whole(inventory, dataset, "val"),
    }


def _plans(dataset: Dataset, count: int) -> list[dict[str, Any]]:
    rng, name = np.random.default_rng(0), dataset.features.kind.object_name
    shown = []
    for index in rng.permutation(dataset.split("train"))[:count].tolist():
        image = dataset.images[index]
        which = int(rng.integers(len(image.references)))
        caption, labels = dataset.captions_of(index)[which], dataset.features.labels(image.row)
        words = tokenize(image.references[which])
        steps = [
            {"word": words[word], "region": int(region), "label": name(labels.object_ids[region, 0])}
            for region, word in zip(dataset.plans[caption], dataset.mention_words[caption], strict=True)
        ]
        shown.append({"image": image.id, "caption": image.references[which], "plan": steps})
    return shown
