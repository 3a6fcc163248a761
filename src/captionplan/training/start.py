"""Where training starts: the stages to train, the checks before them, and growing a checkpoint."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from captionplan.data.dataset import Dataset
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.method import Method
from captionplan.models.recipe import Recipe
from captionplan.models.stages.scored_by import try_out
from captionplan.runtime.errors import InputError
from captionplan.runtime.settings import flatten
from captionplan.training.recipes import stored_recipe
from captionplan.vision.catalogue import BUILT_IN
from captionplan.vision.image import FeatureKind

# Carrying a checkpoint over to a dataset with words or labels that it has not met.


def view_for_training(start: Checkpoint, dataset: Dataset) -> Dataset:
    """The dataset under the checkpoint's labels, and then any new ones. A tagger's labels cannot grow."""
    features = dataset.features
    grown = start.kind.with_labels_of(features.tagger.reads if features.tagger else features.kind)
    return (start if start.tagger or grown is None else replace(start, kind=grown)).view(dataset)


def news(start: Checkpoint, dataset: Dataset) -> str:
    """What `dataset`, as training reads it, adds to the checkpoint. Empty if nothing."""
    counts = {
        "word": len(dataset.vocabulary) - len(start.vocabulary),
        "label": _labels(dataset.features.kind) - _labels(start.kind),
    }
    return " and ".join(f"{count} new {name}{'s' * (count > 1)}" for name, count in counts.items() if count)


def grown(start: Checkpoint, dataset: Dataset, network: nn.Module) -> Checkpoint:
    """With every weight that it had, and `network`'s fresh ones for the new words and labels."""
    old, new = start.kind, dataset.features.kind
    words = torch.arange(len(start.vocabulary))
    labels = torch.cat([torch.arange(len(old.objects)), len(new.objects) + torch.arange(len(old.attributes))])
    places = {(_labels(old), _labels(new)): labels, (len(words), len(dataset.vocabulary)): words}
    fresh = network.state_dict()
    weights = {name: _widened(name, own, fresh.get(name, own), places) for name, own in start.weights.items()}
    return replace(start, weights=weights, vocabulary=dataset.vocabulary, kind=new)


def _widened(name: str, old: Tensor, fresh: Tensor, places: dict[tuple[int, int], Tensor]) -> Tensor:
    if old.shape == fresh.shape or not fresh.numel():  # an empty buffer takes whatever size it is given
        return old
    changed = [
        (axis, sizes)
        for axis, sizes in enumerate(zip(old.shape, fresh.shape, strict=True))
        if len(set(sizes)) > 1
    ]
    axis, sizes = changed[0]
    if changed[1:] or sizes not in places:
        raise InputError(f"The network's {name} cannot be given new words or labels. Leave out --init.")
    if old.ndim == 1 and old.is_floating_point():  # a bias, so that a new word starts as rare as any
        fresh = torch.full_like(fresh, float(old.min()))
    return fresh.index_copy(axis, places[sizes], old.to(fresh))


def _labels(kind: FeatureKind) -> int:
    return len(kind.objects) + len(kind.attributes)


# What `train` checks about a recipe, its network and its starting point, before it changes anything.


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
    is_made_later = any(getattr(network, part) is None for part in stage.trains[:1])
    if not is_made_later and not any(
        stage.moves(network, parameter, settings) for parameter, _ in network.named_parameters()
    ):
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
