"""From a recipe, or a checkpoint, to a network."""

from collections.abc import Sequence
from pathlib import Path

from torch import nn

from captionplan.data.checkpoint import Checkpoint
from captionplan.data.image import FeatureKind
from captionplan.data.inventory import Inventory
from captionplan.errors import InputError
from captionplan.methods.catalogue import method_of
from captionplan.methods.model import TrainedModel
from captionplan.methods.settings import Recipe
from captionplan.models.captioner import Sizes
from captionplan.runs.recipe import stored_recipe
from captionplan.runs.run_folder import find_checkpoint


def build_network(
    recipe: Recipe, kind: FeatureKind, vocabulary: int, inventory: Inventory | None
) -> nn.Module:
    labels = len(kind.objects + kind.attributes)
    return method_of(recipe).build(Sizes(kind.width, kind.global_width, labels, vocabulary, inventory))


def load_model(
    run: Path, stage: str | None = None, changes: Sequence[str] = (), only_to_caption: bool = False
) -> TrainedModel:
    """`changes` are `key=value` overrides of how it searches."""
    path = find_checkpoint(run, stage)
    checkpoint = Checkpoint.load(path)
    if stage not in (None, checkpoint.stage):
        raise InputError(f"{path} is from the {checkpoint.stage} stage, not {stage}. Give its run folder.")
    recipe = stored_recipe(checkpoint.recipe, changes, only_to_caption)
    network = build_network(recipe, checkpoint.kind, len(checkpoint.vocabulary), checkpoint.inventory)
    try:
        network.load_state_dict(checkpoint.weights)
    except RuntimeError as error:
        fault = " ".join(str(error).split())[:300]
        raise InputError(
            f"{path} does not fit its network, whose code may have changed since. {fault}"
        ) from error
    # The weights go on requiring gradients, since autocast keeps its bf16 copies only of those that do.
    return TrainedModel(path, checkpoint, method_of(recipe), network.eval())


def load_lender(run: Path, borrower: TrainedModel) -> TrainedModel:
    """A model whose classifier gives another its phrases."""
    lender = load_model(run)
    if "phrases" not in lender.checkpoint.trained_stages:
        raise InputError(f"{lender.path} has no `phrases` stage to lend.")
    if lender.checkpoint.reads != borrower.checkpoint.reads:
        raise InputError(f"{borrower.path} and {lender.path} read different kinds of features.")
    return lender
