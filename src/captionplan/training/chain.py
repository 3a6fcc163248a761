"""What identifies a stage, and whether a run folder's finished stages are the wanted ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from captionplan.data.dataset import Dataset
from captionplan.models.method import Method
from captionplan.models.recipe import Recipe
from captionplan.models.stages.scored_by import objects_read
from captionplan.runtime.errors import InputError
from captionplan.runtime.migrations import without_added_keys
from captionplan.runtime.settings import flatten
from captionplan.runtime.storage import fingerprint
from captionplan.training.run_folder import StageFolder, stage_folders

# The callbacks that a recipe lists, as names and arguments. None of them is imported here.

OBSERVERS = ("LearningRateMonitor", "ModelCheckpoint")  # which cannot change a stage's weights
BUILT_IN = ("EarlyStopping", *OBSERVERS)


@dataclass(frozen=True)
class CallbackSpec:
    key: str  # the recipe key that lists it
    name: str
    arguments: dict[str, Any]


def callback_specs(recipe: Recipe, stage: str) -> list[CallbackSpec]:
    """Those for every stage and then the stage's own, which replace any of the same name."""
    shared = [_read("callbacks", entry) for entry in recipe.callbacks]
    own = [_read(f"{stage}.callbacks", entry) for entry in recipe.section(stage).callbacks]
    replaced = {spec.name for spec in own}
    return [spec for spec in shared if spec.name not in replaced] + own


def counted_callbacks(recipe: Recipe, stage: str) -> list[dict[str, Any]]:
    """Those that are part of the stage's id. A user's own always is, since it may do anything."""
    specs = callback_specs(recipe, stage)
    return [{spec.name: spec.arguments} for spec in specs if spec.name not in OBSERVERS]


def _read(key: str, entry: Any) -> CallbackSpec:
    match list(entry.items()) if isinstance(entry, dict) else [(entry, None)]:
        case [(str(name), dict() | None as arguments)]:
            spelled = {known.casefold(): known for known in BUILT_IN}
            return CallbackSpec(key, spelled.get(name.casefold(), name), arguments or {})
    raise InputError(
        f"{key} has {entry!r}. Write each callback as a name, or as a name with its arguments under it: "
        "[LearningRateMonitor, EarlyStopping: {patience: 3}]"
    )


# Which stages a `train` command stands for, and whether the run folder's finished ones are the same.


@dataclass(frozen=True)
class StageSpec:
    """A stage, identified by everything that can change its weights."""

    folder: StageFolder
    settings: dict[str, Any]

    @property
    def reference(self) -> dict[str, str]:
        return {"stage": self.folder.name, "id": fingerprint(without_added_keys(self.settings))}


def chain(
    run: Path, method: Method, dataset: Dataset, stages: Sequence[str], parent: dict[str, str] | None
) -> list[StageSpec]:
    recipe, plain = method.recipe, method.recipe.whole()
    del plain["data"]["workers"]
    specs, defaults = [], flatten(recipe.defaults)
    for name in stages:
        stage, folder = method.stages[name], StageFolder(run, name)
        sections = ["seed", "data", "model", name]
        if stage.searches(recipe.section(name)):
            sections += method.search_sections()
        if recipe.precision != "auto":
            sections.append("precision")
        settings = {key: plain[key] for key in sections}
        settings = settings | {"dataset": dataset.fingerprint, "parent": parent}
        settings[name] = _counted(settings[name], counted_callbacks(recipe, name))
        settings |= stage.inputs(dataset, recipe.section(name))
        settings |= objects_read(stage.scored_by(recipe.section(name)), dataset, recipe.scoring.sources)
        settings = _as_stored(folder, settings, defaults)
        if (shared := recipe.shared(settings)) != settings and settings != folder.settings():
            # A changed value should show, though not so well that a secret could be guessed from it.
            # A callback's token may change, as between a job and its requeue.
            counted = repr(flatten(shared) | {f"{name}.callbacks": None})
            values = [text for text, written in recipe.references.items() if repr(written) in counted]
            settings = _as_stored(folder, shared | {"environment": fingerprint(values)[:3]}, defaults)
        specs.append(StageSpec(folder, settings))
        parent = specs[-1].reference
    return specs


def _counted(section: dict[str, Any], callbacks: list[dict[str, Any]]) -> dict[str, Any]:
    """Micro-batches, like ranks, only divide a batch's work, so their number may change within a stage."""
    counted = {key: value for key, value in section.items() if key not in ("micro_batches", "callbacks")}
    return counted | {"callbacks": callbacks} if callbacks else counted


def _as_stored(folder: StageFolder, settings: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """The folder's own settings, if all they lack is keys that are at their defaults.

    That keeps a stage finished when a user's own network or stage gains a key.
    """
    stored = folder.settings() or {}
    then = flatten(stored)
    now = {
        key: value
        for key, value in flatten(settings).items()
        if key in then or key not in defaults or value != defaults[key]
    }
    return stored if now == then else settings


def make_way(specs: Sequence[StageSpec], method: Method, overwrite: bool) -> None:
    """Keep a run folder to one line of descent. With `overwrite`, discard what is not on this one."""
    wanted, run = {spec.folder: spec.settings for spec in specs}, specs[0].folder.run
    foreign = [folder for folder in stage_folders(run) if folder.name not in method.stages]
    folders = foreign + [StageFolder(run, name) for name in method.stages]
    for position, folder in enumerate(folders[: folders.index(specs[-1].folder) + 1]):
        if folder.settings() == wanted.get(folder):
            continue
        in_the_way = [other for other in folders[position:] if other.has_work]
        if in_the_way and not overwrite:
            names = ", ".join(other.name for other in in_the_way)
            kept = [other for other in folders[:position] if other.finished]
            reuse = f" with --init {kept[-1].path}" if kept else ""
            way_out = f"Use another --run{reuse}, or add --overwrite to discard {names}."
            odd = folder if in_the_way[0] in wanted else in_the_way[0]
            raise InputError(f"{_difference(odd, wanted.get(odd))}\n{way_out}")
        for other in reversed(in_the_way):
            other.discard()
        return


def _difference(folder: StageFolder, wanted: dict[str, Any] | None) -> str:
    found = folder.settings()
    if found is None:
        return f"{folder.run} has no {folder.name} stage, but has later ones that were not trained from it."
    if wanted is None:
        return f"{folder.path} would not be an ancestor of the stages that this command trains."
    old, new = flatten(found), flatten(wanted)
    changes = [
        f"  {key}: {old.get(key)} -> {new.get(key)}" for key in old | new if old.get(key) != new.get(key)
    ]
    return "\n".join([f"{folder.path} was trained with other settings:", *changes])
