"""From a run or a checkpoint to its trained method."""

from collections.abc import Sequence
from pathlib import Path

from captionplan.models.catalogue import method_of
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.method import Method
from captionplan.runtime.errors import InputError
from captionplan.training.recipes import stored_recipe
from captionplan.training.run_folder import find_checkpoint
from captionplan.vision import catalogue
from captionplan.vision.backbone import Backbone


def load_method(
    run: Path, stage: str | None = None, changes: Sequence[str] = (), only_to_caption: bool = False
) -> Method:
    """`changes` are `key=value` overrides of how it searches."""
    path = find_checkpoint(run, stage)
    checkpoint = Checkpoint.load(path)
    if stage not in (None, checkpoint.stage):
        raise InputError(f"{path} is from the {checkpoint.stage} stage, not {stage}. Give its run folder.")
    recipe = stored_recipe(checkpoint.recipe, changes, only_to_caption)
    method = method_of(recipe)
    method.path, method.checkpoint = path, checkpoint
    # The weights go on requiring gradients, since autocast keeps its bf16 copies only of those that do.
    network = method.build(checkpoint.kind, checkpoint.vocabulary.words, checkpoint.inventory).eval()
    try:
        network.load_state_dict(checkpoint.weights)
    except RuntimeError as error:
        fault = " ".join(str(error).split())[:300]
        raise InputError(
            f"{path} does not fit its network, whose code may have changed since. {fault}"
        ) from error
    return method


def load_lender(run: Path, borrower: Method) -> Method:
    """A model whose classifier gives another its phrases."""
    lender = load_method(run)
    if "phrases" not in lender.checkpoint.trained_stages:
        raise InputError(f"{lender.path} has no `phrases` stage to lend.")
    if lender.checkpoint.reads != borrower.checkpoint.reads:
        raise InputError(f"{borrower.path} and {lender.path} read different kinds of features.")
    return lender


def backbone_of(method: Method) -> Backbone:
    """What makes its kind of features from photos."""
    kind = method.checkpoint.reads
    if (backbone := catalogue.for_kind(kind)) is None:
        raise InputError(
            f"{method.name} was trained on features from {kind}, so it cannot read photos. "
            "Caption a stored image of a dataset with --data, or train on features from `extract`."
        )
    return backbone
