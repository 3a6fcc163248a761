"""`train`: run a recipe's missing stages, each from the checkpoint of the one before."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import nn

from captionplan.data.batch import Scaling
from captionplan.data.checkpoint import Checkpoint
from captionplan.data.datamodule import CaptionDataModule
from captionplan.data.dataset import Dataset
from captionplan.errors import InputError
from captionplan.models.hsplan.network import HSPlan, as_planner
from captionplan.pipeline import provenance
from captionplan.pipeline.chain import Link, chain, make_way
from captionplan.pipeline.fit import fit
from captionplan.pipeline.loggers import check_login
from captionplan.pipeline.networks import build_network
from captionplan.pipeline.recipe import STAGES, Recipe, flatten
from captionplan.pipeline.run_folder import find_checkpoint
from captionplan.progress import say
from captionplan.stages.captioner import CaptionerStage
from captionplan.stages.joint import JointStage
from captionplan.stages.pointer import PointerStage
from captionplan.stages.scst import SCSTStage
from captionplan.stages.stage import Stage, Task, parts

MODULES: dict[str, Callable[..., Stage[Any]]] = {
    "pointer": PointerStage,
    "captioner": CaptionerStage,
    "joint": JointStage,
    "scst": SCSTStage,
}
IMAGES_FOR_SCALING = 1000


def train(
    recipe: Recipe,
    data: Path,
    run: Path,
    through: str | None = None,
    init: Path | None = None,
    overwrite: bool = False,
) -> None:
    dataset = Dataset.load(data)
    torch.manual_seed(recipe.seed)
    network = build_network(recipe, dataset.features.kind, len(dataset.vocabulary))
    stages = _stages(recipe, network, through)
    start = origin = None
    if init is not None:
        init = find_checkpoint(init)
        start = Checkpoint.load(init)
        _check_start(start, recipe, dataset)
        with init.open("rb") as file:
            origin = {
                "stage": start.stage,
                "id": start.id,
                "sha256": hashlib.file_digest(file, "sha256").hexdigest(),
            }
        stages = [stage for stage in stages if STAGES.index(stage) > STAGES.index(start.stage)] or stages[-1:]
    check_login(recipe.logging)
    if run.exists() and not run.is_dir():
        raise InputError(f"{run} is a file. Give --run a folder.")

    run.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(run / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another job is training in {run}. Wait for it, or use another --run.") from None
    with lock:
        links = chain(run, recipe, dataset, stages, origin)
        make_way(links, init, overwrite)
        for link in links:
            if link.folder.finished:
                say(f"{link.folder.name}: already finished")
            else:
                _run_stage(link, network, start, recipe, dataset)
            start = Checkpoint.load(link.folder.checkpoint)


def _stages(recipe: Recipe, network: nn.Module, through: str | None) -> list[str]:
    """The recipe's stages as far as `through`, checked against the network before any of them runs."""
    if not isinstance(network, HSPlan) and {"pointer", "joint"} & set(recipe.stages):
        raise InputError('The pointer and joint stages are for HS-PLAN. Set "stages=[captioner,scst]".')
    stages = [stage for stage in recipe.stages if stage != "pointer" or as_planner(network)]
    if not stages or through not in (None, *stages):
        raise InputError(
            f"This recipe has no {through or 'trainable'} stage. Its stages are: {', '.join(stages)}."
        )
    for stage in stages:
        parts(network, getattr(recipe, stage).freeze)
    return stages[: stages.index(through) + 1] if through else stages


def _check_start(start: Checkpoint, recipe: Recipe, dataset: Dataset) -> None:
    start.check_features(dataset)
    start.check_vocabulary(dataset)
    old, new = flatten(start.recipe), flatten(asdict(recipe))
    structural = [
        key for key in old if key.startswith(("model.", "data.standardize")) and "dropout" not in key
    ]
    if changed := [f"{key}={old[key]}" for key in structural if old[key] != new.get(key)]:
        raise InputError(
            f"The checkpoint is of another network. To train on from it, set {' '.join(changed)}"
        )


def _run_stage(
    link: Link, network: nn.Module, start: Checkpoint | None, recipe: Recipe, dataset: Dataset
) -> None:
    folder, settings = link.folder, getattr(recipe, link.folder.name)
    if start is None:
        scaling = _measure_scaling(dataset) if recipe.data.standardize else None
    else:
        scaling = start.scaling
        network.load_state_dict(start.weights)
    stage = MODULES[folder.name](network, settings, Task(dataset, recipe.data.max_words, recipe.decoding))
    seed = recipe.seed * len(STAGES) + STAGES.index(folder.name)  # so that no stage replays another's order
    data = CaptionDataModule(
        dataset, scaling, recipe.data.max_words, settings.batch_size, seed, recipe.data.workers
    )

    folder.begin(link.settings)
    ledger = fit(stage, data, recipe, folder)
    cost = {"stage": folder.name, "epochs": settings.epochs, **provenance.cost(ledger.seconds)}
    Checkpoint(
        **link.reference,
        parent=link.settings["parent"],
        recipe=asdict(recipe),
        dataset=dataset.reference,
        vocabulary=dataset.vocabulary,
        kind=dataset.features.kind,
        scaling=scaling,
        weights=ledger.weights,
        validation=ledger.validation,
        cost=[*(start.cost if start else []), cost],
    ).save(folder.checkpoint)
    folder.resume.unlink()
    epoch, best = ledger.validation["epoch"], ledger.validation[stage.monitor]
    say(f"{folder.name}: kept epoch {epoch} ({stage.monitor} {best:.4g}) in {folder.checkpoint}")


def _measure_scaling(dataset: Dataset) -> Scaling:
    training = dataset.split("train")
    spaced = training[:: -(-len(training) // IMAGES_FOR_SCALING)]
    return Scaling.measure([dataset.stored(image) for image in spaced])
