"""Setting DDP up for a stage."""

from typing import Any

import torch
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import move_data_to_device

from captionplan.data.batching import Deal
from captionplan.data.datamodule import CaptionDataModule
from captionplan.progress import say
from captionplan.runtime.ranks import Ranks
from captionplan.stages.stage import Stage
from captionplan.stages.totals import Totals

SMALL_SHARE = {"cpu": 4, "cuda": 16}  # images a rank, under which exchanging gradients outweighs the step


def ddp_for(stage: Stage[Any], data: CaptionDataModule) -> DDPStrategy:
    """Looking for unused weights costs a walk of the graph and a wait at each step, so it is the exception.

    On three CPU ranks or more it stays on. It stops DDP from regrouping the gradients after its first
    step, which would change their rounding on resuming.
    """
    ranks = data.ranks
    is_ours = all(type(part).__module__.startswith(("captionplan.", "torch")) for part in stage.modules())
    looks = stage.skips_weights or not is_ours or (ranks.device.type == "cpu" and ranks.count > 2)
    return DDPStrategy(
        find_unused_parameters=looks or bool(ranks.greatest(not reaches_every_weight(stage, data))[0]),
        broadcast_buffers=not is_ours,  # none of ours changes in training
    )


def reaches_every_weight(stage: Stage[Any], data: CaptionDataModule) -> bool:
    """By a trial on one example, which leaves the stage as it was."""
    batch = (data.examples or data.batches)[Deal([data.training[0]])]
    totals = stage.training_totals, stage.step_totals
    stage.training_totals, stage.step_totals = Totals(), Totals()
    stage.on_train_epoch_start()
    loss = stage.training_step(move_data_to_device(batch, stage.device))
    stage.training_totals, stage.step_totals = totals
    weights = [weights for weights in stage.parameters() if weights.requires_grad]
    return all(gradient is not None for gradient in torch.autograd.grad(loss, weights, allow_unused=True))


def warn_of_small_shares(stage: str, batch_size: int, ranks: Ranks) -> None:
    enough = SMALL_SHARE[ranks.device.type]
    if ranks.count > 1 and (share := batch_size // ranks.count) < enough:
        say(
            f"Warning: a batch of {batch_size} leaves some of the {ranks.count} ranks only {share} images, "
            f"so they gain little over one. Set {stage}.batch_size to {enough * ranks.count} or more, "
            "or use a `-coco-large` recipe."
        )
