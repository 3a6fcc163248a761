"""What the method's stages share: seeds that runs can have in common, and the writer's loss."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from captionplan.data.dataset import Dataset
from captionplan.data.vocabulary import PAD
from captionplan.errors import InputError
from captionplan.methods.wordplan.network import WordPlan
from captionplan.methods.wordplan.words import training_plans
from captionplan.stages.likelihood import log_likelihood
from captionplan.stages.stage import StageSettings


@dataclass(frozen=True)
class SharedSettings(StageSettings):
    seed: int | None = None  # in place of the recipe's, so that a study's seeds can share this stage

    def __post_init__(self) -> None:
        if self.seed is not None and not (0 <= self.seed < 2**32 and self.fraction == 1):
            raise InputError("A stage's own seed must be from 0 to 4294967295, and needs a fraction of 1.")


def shared_inputs(dataset: Dataset, settings: SharedSettings) -> dict[str, Any]:
    text = {"text_fingerprint": dataset.text.fingerprint} if dataset.text else {}
    return text | ({} if settings.seed is None else {"seed": settings.seed})


def writing_loss(
    network: WordPlan,
    words: Tensor,
    content: Tensor,
    draws: Tensor,
    photos: tuple[Tensor, Tensor] | tuple[()] = (),
    label_smoothing: float = 0,
) -> Tensor:
    """Summed over `words` [S, T], each caption of which is given a part of its own plan.

    `photos` are each caption's regions [S, N, D] and their mask.
    """
    plans = network.no_plans(len(words))
    if network.has_plan:
        words, plans = training_plans(words, content, draws.to(words.device), network.tuning)
    rows = torch.arange(len(words), device=words.device)
    logits = network.writer(words, rows, network.writer.remember(plans, *photos))
    return -log_likelihood(logits, words[words != PAD], label_smoothing).sum()
