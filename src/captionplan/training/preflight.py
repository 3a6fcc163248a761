"""What `train` checks about a recipe, its network and its starting point, before it changes anything."""

from collections.abc import Sequence

from torch import nn

from captionplan.backbones.catalogue import BUILT_IN
from captionplan.data.checkpoint import Checkpoint
from captionplan.data.dataset import Dataset
from captionplan.errors import InputError
from captionplan.methods.base import Method
from captionplan.methods.settings import Recipe
from captionplan.runs.recipe import stored_recipe
from captionplan.settings import flatten
from captionplan.stages.scored_by import try_out


def choose_stages(
    method: Method,
    network: nn.Module,
    through: str | None = None,
    start: Checkpoint | None = None,
    first: str | None = None,
) -> list[str]:
    """The recipe's stages as far as `through`. After `start` they begin with `first`, or else follow its."""
    stages = method.stages_through(through)
    if first is not None and first not in stages:
        raise InputError(f"--from is {first!r}, but the stages to train are {', '.join(stages)}.")
    if start is not None:
        stages = stages[stages.index(first) :] if first else method.stages_after(start, stages)
    method.check_stages(stages, {*stages, *(start.trained_stages if start else ())})
    for stage in stages:
        _check_parts(method, stage, network)
    return stages


def _check_parts(method: Method, name: str, network: nn.Module) -> None:
    stage, settings = method.stages[name], method.recipe.section(name)
    known = ", ".join(child for child, part in network.named_children() if list(part.parameters()))
    for part in settings.freeze:
        if not isinstance(getattr(network, part, part), nn.Module | None):  # None is a part switched off
            raise InputError(f"A stage's `freeze` names {part!r}, but the model's parts are {known}.")
    if absent := [part for part in stage.trains if not hasattr(network, part)]:
        raise InputError(f"The {name} stage trains a model's {absent[0]!r}, but its parts are {known}.")
    if not any(stage.moves(network, parameter, settings) for parameter, _ in network.named_parameters()):
        raise InputError(f"{name}.freeze leaves that stage nothing to train. Take a part off the list.")


def check_metrics(method: Method, stages: Sequence[str], dataset: Dataset) -> None:
    for name in stages:
        sums = method.stages[name].scored_by(method.recipe.section(name))
        try_out(sums, dataset, method.recipe.scoring.sources)


def check_backbone(recipe: Recipe, dataset: Dataset) -> None:
    """Imported and synthetic features are not a choice that `extract` made for the user."""
    found = dataset.features.kind.source["name"]
    if recipe.backbone not in ("", found) and found in BUILT_IN:
        raise InputError(
            f"The recipe is for features from {recipe.backbone}, and {dataset.folder} has {found}'s. "
            f"Run `extract --backbone {recipe.backbone}`, or add backbone={found} to train on these."
        )


def check_start(start: Checkpoint, recipe: Recipe) -> None:
    if (name := start.recipe["model"]["name"]) != recipe.model["name"]:
        raise InputError(
            f"The checkpoint is of the model {name}. Use a recipe for that, or leave out --init."
        )
    old, new = flatten(stored_recipe(start.recipe).whole()), flatten(recipe.whole())
    structural = [
        key for key in old if key.startswith(("model.", "data.standardize")) and "dropout" not in key
    ]
    if changed := [f"{key}={old[key]}" for key in structural if old[key] != new.get(key)]:
        raise InputError(
            f"The checkpoint is of another network. To train on from it, set {' '.join(changed)}"
        )
