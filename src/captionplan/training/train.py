"""`train`: run a recipe's missing stages, each from the checkpoint of the one before."""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from captionplan.data.batch import Scaling
from captionplan.data.batching import Batches
from captionplan.data.datamodule import CaptionDataModule
from captionplan.data.dataset import Dataset
from captionplan.data.inventory import Inventory
from captionplan.models.catalogue import method_of
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.method import Method
from captionplan.models.recipe import Recipe
from captionplan.models.stages.stage import Stage, Task
from captionplan.runtime import hardware
from captionplan.runtime.devices import Devices
from captionplan.runtime.errors import InputError
from captionplan.runtime.hardware import Ranks, resolved
from captionplan.runtime.progress import say
from captionplan.runtime.settings import flatten
from captionplan.runtime.stopping import StopRequest, stop, stop_requests
from captionplan.runtime.storage import check_writable
from captionplan.runtime.wandb_runs import check_login
from captionplan.text.tokens import usual_spellings
from captionplan.training.callbacks import KeepBest
from captionplan.training.chain import BUILT_IN, StageSpec, callback_specs, chain, make_way
from captionplan.training.fit import fit, warn_of_small_shares
from captionplan.training.loggers import curves, log_samples, loggers
from captionplan.training.recipe_callbacks import check_monitors, make_callbacks, monitors_of, names_logged
from captionplan.training.recipes import stored_recipe
from captionplan.training.resuming import SaveProgress
from captionplan.training.run_folder import StageFolder, find_checkpoint, lock, run_of
from captionplan.training.start import (
    check_backbone,
    check_metrics,
    check_start,
    choose_stages,
    grown,
    news,
    view_for_training,
)


def train(
    recipe: Recipe,
    data: Path,
    run: Path,
    through: str | None = None,
    init: Path | None = None,
    overwrite: bool = False,
    devices: Devices | None = None,
    first: str | None = None,
) -> Checkpoint:
    """`first` and `through` are the first and the last stage to train. Returns the last one's checkpoint."""
    devices, dataset, method = devices or Devices.choose(), Dataset.load(data), method_of(recipe)
    check_backbone(recipe, dataset)
    start, origin = _starting_point(find_checkpoint(init), run) if init else (None, None)
    if start is not None:
        check_start(start, recipe)
        dataset = view_for_training(start, dataset)
    dataset = method.view(dataset, start)
    inventory = method.inventory(dataset, start)
    torch.manual_seed(recipe.seed)
    network = method.build(dataset.features.kind, dataset.vocabulary.words, inventory)
    if start is not None and (added := news(start, dataset)):
        start, first = grown(start, dataset, network), first or method.stages_through(through)[0]
        say(f"The model keeps what it has, and gains {added}. Training begins with {first}.")
    stages = choose_stages(method, network, through, start, first)
    if run.exists() and not run.is_dir():
        raise InputError(f"{run} is a file. Give --run a folder.")
    check_metrics(method, stages, dataset)
    specs = chain(run, method, dataset, stages, origin)
    if first is not None:
        _check_finished(specs[: stages.index(first)], first)

    job = _Job(method, dataset, inventory, network, devices, Ranks(), StopRequest())
    for spec in specs:
        job.check_callbacks(spec.folder)

    with devices.running() as ranks, stop_requests() as request, ExitStack() as held:
        ranks.check_alike([spec.reference for spec in specs])
        skipped = [stage for stage in method.stages_through(through) if stage not in stages]
        if skipped and first is None:
            say(
                f"Only {' and '.join(stages)} will be trained, since the checkpoint is past "
                f"{', '.join(skipped)}. To train those again, add --from {skipped[0]}, or a later stage."
            )

        def claim() -> list[bool]:
            check_login(recipe.logging.in_this_environment())
            check_writable(run)
            held.enter_context(lock(run))
            make_way(specs, method, overwrite)
            for spec in specs:
                spec.folder.tidy()
            return [spec.folder.finished for spec in specs]

        job = replace(job, ranks=ranks, request=request)
        for spec, finished in zip(specs, ranks.from_leader(claim), strict=True):
            if finished:
                say(f"{spec.folder.name}: already finished")
            else:
                job.run_stage(spec, start)
            start = ranks.from_leader(partial(Checkpoint.load, spec.folder.checkpoint))
            if signal := ranks.greatest(request.signal)[0]:
                stop(signal, f"after the {spec.folder.name} stage", ranks.leads)
    assert start is not None
    _note_other_search(start, method)
    return start


def _starting_point(init: Path, run: Path) -> tuple[Checkpoint, dict[str, str]]:
    if run_of(init) == run.resolve():
        raise InputError(
            f"{init} is in {run}. Leave out --init to go on with that run, or use another --run."
        )
    start = Checkpoint.load(init)
    with init.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return start, {"stage": start.stage, "id": start.id, "sha256": digest}


def _check_finished(earlier: Sequence[StageSpec], first: str) -> None:
    for spec in earlier:
        if not (spec.folder.finished and spec.folder.settings() == spec.settings):
            raise InputError(
                f"--from {first} needs weights to start from, and {spec.folder.run} has no finished "
                f"{spec.folder.name} stage with these settings. Add --init, or leave out --from."
            )


def _note_other_search(last: Checkpoint, method: Method) -> None:
    """A search that trains nothing does not identify a stage, and a finished checkpoint keeps its own."""
    old, new = flatten(stored_recipe(last.recipe).whole()), flatten(method.recipe.whole())
    keys = [key for key in new if key.partition(".")[0] in method.search_sections() and new[key] != old[key]]
    if keys and not method.missing(last.trained_stages):
        options = " ".join(f"--set {key}={new[key]}" for key in keys)
        say(f"{last.stage}: keeps the search that it was saved with. Give `evaluate` or `caption` {options}")


@dataclass(frozen=True)
class _Job:
    method: Method
    dataset: Dataset
    inventory: Inventory | None
    network: nn.Module
    devices: Devices
    ranks: Ranks
    request: StopRequest

    @property
    def recipe(self) -> Recipe:
        return self.method.recipe

    def check_callbacks(self, folder: StageFolder) -> None:
        """A monitor that the recipe names is looked for in a trial, unless code from outside may log it."""
        name, specs = folder.name, callback_specs(self.recipe, folder.name)
        monitors = monitors_of(make_callbacks(specs, folder))
        is_ours = self.method.stages[name].__module__.startswith("captionplan.")
        if monitors and is_ours and all(spec.name in BUILT_IN for spec in specs):
            stage, data = self._build(name, deepcopy(self.network), self.dataset, None)
            check_monitors(name, monitors, names_logged(stage, data))

    def _build(
        self, name: str, network: nn.Module, dataset: Dataset, scaling: Scaling | None
    ) -> tuple[Stage[Any], CaptionDataModule]:
        recipe, ranks, settings = self.recipe, self.ranks, self.recipe.section(name)
        task = Task(
            dataset,
            recipe.data.max_words,
            recipe.decoding,
            recipe.precision,
            ranks,
            recipe.scoring.sources,
            recipe.data.held_out,
        )
        stage = self.method.stages[name](network, settings, task)
        batches = Batches(
            dataset, scaling, recipe.data.max_words, self.inventory if stage.reads_trees else None
        )
        data = CaptionDataModule(
            batches,
            settings.batch_size,
            self.method.seed(name),
            recipe.data.workers,
            ranks,
            settings.passes,
            settings.micro_batches,
            stage.examples,
        )
        return stage, data

    def run_stage(self, spec: StageSpec, start: Checkpoint | None) -> None:
        recipe, ranks, name = self.recipe, self.ranks, spec.folder.name
        settings = recipe.section(name)
        dataset = self.dataset.thinned(settings.fraction, recipe.seed)
        if start is not None:
            scaling = start.scaling
            self.network.load_state_dict(start.weights)
        else:
            scaling = (
                ranks.from_leader(partial(_measure_scaling, dataset)) if recipe.data.standardize else None
            )
        stage, data = self._build(name, self.network, dataset, scaling)
        callbacks = make_callbacks(callback_specs(recipe, name), spec.folder, stage)

        where = f"{resolved(recipe.precision, ranks.device)} on {ranks.count} x {ranks.device.type}"
        say(f"{name}: training from {f'the {start.stage} checkpoint' if start else 'the start'}, in {where}")
        warn_of_small_shares(name, settings.batch_size, ranks)
        ranks.from_leader(partial(spec.folder.begin, spec.settings))
        best = KeepBest(name, stage, data)
        progress = SaveProgress(best, spec.folder, self.request, recipe.checkpoint_seconds)
        is_known = stage.monitor == "val/CIDEr-D"  # any other score of the starting weights is measured anew
        if start and stage.must_beat_its_start and is_known and self._was_validated_alike(start):
            best.start_from(start.validation)
        with loggers(recipe, spec.folder, ranks.leads) as logs:
            fit(progress, callbacks, logs, recipe.logging.every_steps, self.devices)
            ranks.from_leader(partial(self._keep, spec, start, best, progress.seconds))
            log_samples(logs, spec.folder.checkpoint, dataset, ranks.device)

    def _was_validated_alike(self, start: Checkpoint) -> bool:
        then, now = (flatten(recipe.whole()) for recipe in (stored_recipe(start.recipe), self.recipe))
        searches = [f"{section}." for section in self.method.search_sections()]
        keys = [key for key in now if key.startswith((*searches, "data.max_words"))]
        setting = start.dataset["fingerprint"], start.cost[-1].get("precision")
        return setting == (
            self.dataset.fingerprint,
            resolved(self.recipe.precision, self.ranks.device),
        ) and all(then.get(k) == now[k] for k in keys)

    def _keep(self, spec: StageSpec, start: Checkpoint | None, best: KeepBest, seconds: float) -> None:
        recipe, dataset, folder, stage = self.recipe, best.data.dataset, spec.folder, best.stage
        cost: dict[str, Any] = {"stage": folder.name, "seed": recipe.seed, "epochs": best.validated}
        cost |= hardware.cost(seconds, self.ranks, recipe.precision)
        cost["curves"] = curves(folder)
        if "objects" in spec.settings:
            cost["objects"] = spec.settings["objects"]
        # After --init, the earlier stages were not trained as this recipe says.
        inherited = {name: start.recipe[name] for name in start.trained_stages} if start else {}
        Checkpoint(
            **spec.reference,
            parent=spec.settings["parent"],
            recipe=recipe.shared(recipe.whole() | inherited | {folder.name: asdict(stage.settings)}),
            dataset=dataset.reference | (dataset.trees_reference if self.method.reads_trees else {}),
            vocabulary=dataset.vocabulary,
            inventory=self.inventory,
            kind=dataset.features.kind,
            tagger=dataset.features.tagger,
            synonyms=dataset.synonyms,
            spellings=_spellings(dataset, start),
            seen=_seen(dataset, start),
            scaling=best.data.batches.scaling,
            weights=best.weights,
            validation=best.validation,
            cost=[*(start.cost if start else []), cost],
        ).save(folder.checkpoint)
        folder.tidy()
        epoch, score = best.validation["epoch"], best.validation.get(stage.monitor)
        kept = f"epoch {epoch}" if epoch else "its starting weights, which no epoch beat"
        why = "the last" if score is None else f"{stage.monitor} {score:.4g}"
        say(f"{folder.name}: kept {kept} ({why}) in {folder.checkpoint}")


def _seen(dataset: Dataset, start: Checkpoint | None) -> dict[str, torch.Tensor]:
    seen, key = dict(start.seen if start else {}), dataset.features.fingerprint
    rows = torch.tensor([dataset.images[image].row for image in dataset.split("train")], dtype=torch.int32)
    return seen | {key: torch.cat([seen.get(key, rows), rows]).unique()}


def _spellings(dataset: Dataset, start: Checkpoint | None) -> dict[str, str]:
    references = (text for image in dataset.split("train") for text in dataset.images[image].references)
    spellings = (start.spellings if start else {}) | usual_spellings(references)
    known = set(dataset.vocabulary.words)
    return {word: form for word, form in spellings.items() if word in known}


def _measure_scaling(dataset: Dataset) -> Scaling:
    return Scaling.measure(dataset.features.sample([dataset.images[i].row for i in dataset.split("train")]))
