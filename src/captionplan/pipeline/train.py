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
from captionplan.data.inventory import Inventory
from captionplan.errors import InputError
from captionplan.pipeline import provenance
from captionplan.pipeline.chain import Link, chain, make_way
from captionplan.pipeline.fit import fit
from captionplan.pipeline.loggers import check_login
from captionplan.pipeline.networks import build_network
from captionplan.pipeline.preflight import check_start, choose_inventory, choose_stages
from captionplan.pipeline.recipe import SEARCH_SECTIONS, STAGES, Recipe, flatten
from captionplan.pipeline.run_folder import find_checkpoint
from captionplan.progress import say
from captionplan.stages.captioner import CaptionerStage
from captionplan.stages.completeness import CompletenessStage
from captionplan.stages.connector import ConnectorStage
from captionplan.stages.joint import JointStage
from captionplan.stages.phrases import PhrasesStage
from captionplan.stages.pointer import PointerStage
from captionplan.stages.scst import SCSTStage
from captionplan.stages.stage import Stage, Task

MODULES: dict[str, Callable[..., Stage[Any]]] = {
    "pointer": PointerStage,
    "captioner": CaptionerStage,
    "joint": JointStage,
    "scst": SCSTStage,
    "phrases": PhrasesStage,
    "connector": ConnectorStage,
    "completeness": CompletenessStage,
}


def train(
    recipe: Recipe,
    data: Path,
    run: Path,
    through: str | None = None,
    init: Path | None = None,
    overwrite: bool = False,
) -> None:
    dataset = Dataset.load(data)
    start = origin = None
    if init is not None:
        init = find_checkpoint(init)
        start = Checkpoint.load(init)
        dataset = start.view(dataset)
        check_start(start, recipe, dataset)
        if init.resolve().parent.parent == run.resolve() and init.parent.name in STAGES:
            raise InputError(
                f"{init} is in {run}. Leave out --init to go on with that run, or use another --run."
            )
        with init.open("rb") as file:
            origin = {
                "stage": start.stage,
                "id": start.id,
                "sha256": hashlib.file_digest(file, "sha256").hexdigest(),
            }
    inventory = choose_inventory(recipe, dataset, start)
    torch.manual_seed(recipe.seed)
    network = build_network(recipe, dataset.features.kind, len(dataset.vocabulary), inventory)
    stages = choose_stages(recipe, network, through, start)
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
        make_way(links, overwrite)
        for link in links:
            if link.folder.finished:
                say(f"{link.folder.name}: already finished")
            else:
                _run_stage(link, network, start, recipe, dataset, inventory)
            start = Checkpoint.load(link.folder.checkpoint)
    if start is not None:
        _note_other_search(start, recipe)


def _note_other_search(last: Checkpoint, recipe: Recipe) -> None:
    """A search that trains nothing does not identify a stage, and a finished checkpoint keeps its own."""
    old, new = flatten(last.recipe), flatten(recipe.plain())
    keys = [key for key in new if key.startswith(SEARCH_SECTIONS) and new[key] != old.get(key)]
    if keys and last.stage != "pointer":
        options = " ".join(f"--set {key}={new[key]}" for key in keys)
        say(f"{last.stage}: keeps the search that it was saved with. Give `evaluate` or `caption` {options}")


def _run_stage(
    link: Link,
    network: nn.Module,
    start: Checkpoint | None,
    recipe: Recipe,
    dataset: Dataset,
    inventory: Inventory | None,
) -> None:
    folder, settings = link.folder, getattr(recipe, link.folder.name)
    if start is None:
        scaling = _measure_scaling(dataset) if recipe.data.standardize else None
    else:
        scaling = start.scaling
        network.load_state_dict(start.weights)
    stage = MODULES[folder.name](network, settings, Task(dataset, recipe.data.max_words, recipe.decoding))
    seed = recipe.seed * 100 + STAGES.index(folder.name)  # so that no stage replays another's order
    data = CaptionDataModule(
        dataset, scaling, recipe.data.max_words, settings.batch_size, seed, recipe.data.workers, inventory
    )

    say(f"{folder.name}: training from {f'the {start.stage} checkpoint' if start else 'the start'}")
    folder.begin(link.settings)
    ledger = fit(stage, data, recipe, folder)
    cost = {"stage": folder.name, "seed": recipe.seed, "epochs": settings.epochs}
    # After --init, the earlier stages were not trained as this recipe says.
    inherited = {name: start.recipe[name] for name in start.trained_stages} if start else {}
    Checkpoint(
        **link.reference,
        parent=link.settings["parent"],
        recipe=recipe.plain() | inherited | {folder.name: asdict(settings)},
        dataset=dataset.reference | (dataset.trees_reference if recipe.composes else {}),
        vocabulary=dataset.vocabulary,
        inventory=inventory,
        kind=dataset.features.kind,
        tagger=dataset.features.tagger,
        seen=_seen(dataset, start),
        scaling=scaling,
        weights=ledger.weights,
        validation=ledger.validation,
        cost=[*(start.cost if start else []), cost | provenance.cost(ledger.seconds)],
    ).save(folder.checkpoint)
    folder.resume.unlink()
    epoch, best = ledger.validation["epoch"], ledger.validation[stage.monitor]
    say(f"{folder.name}: kept epoch {epoch} ({stage.monitor} {best:.4g}) in {folder.checkpoint}")
    before = start.validation.get(stage.monitor, 0) if start else 0
    if stage.higher_is_better and best < before:
        say(f"{folder.name}: that is below the {before:.4g} that it started from.")


def _seen(dataset: Dataset, start: Checkpoint | None) -> dict[str, torch.Tensor]:
    seen, key = dict(start.seen if start else {}), dataset.features.fingerprint
    rows = torch.tensor([dataset.images[image].row for image in dataset.split("train")], dtype=torch.int32)
    return seen | {key: torch.cat([seen.get(key, rows), rows]).unique()}


def _measure_scaling(dataset: Dataset) -> Scaling:
    return Scaling.measure(dataset.features.sample([dataset.images[i].row for i in dataset.split("train")]))
