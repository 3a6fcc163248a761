"""Stage 2: the planner's library and probe are fitted in closed form, and it learns to weigh its cues."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.batch import Batch
from captionplan.data.dataset import Dataset
from captionplan.methods.wordplan.fitting import fit_planner, word_shares
from captionplan.methods.wordplan.network import WordPlan
from captionplan.methods.wordplan.stage import SharedSettings, shared_inputs
from captionplan.stages.stage import Stage, Task

TOP = 5


class PlannerStage(Stage[SharedSettings]):
    model: WordPlan
    Settings = SharedSettings
    trains = ("planner",)
    writes = False
    monitor = "val/word_loss"

    named: Tensor

    def __init__(self, model: nn.Module, settings: SharedSettings, task: Task) -> None:
        super().__init__(model, settings, task)
        # A word that no training photo has would teach only that such words are never there.
        self.register_buffer("named", fit_planner(self.model.cpu(), task), persistent=False)

    @classmethod
    def inputs(cls, dataset: Dataset, settings: SharedSettings) -> dict[str, Any]:
        return super().inputs(dataset, settings) | shared_inputs(dataset, settings)

    def loss(self, batch: Batch) -> Tensor:
        planner, share = self.model.planner, batch.share
        draws = torch.rand(share.images, len(self.named), generator=self.generator)
        hidden = (
            draws[share.first_image :][: len(batch.images)].to(self.device) < self.model.tuning.probe_hidden
        )
        logits = planner(batch.regions, leave_out=True, hidden=hidden if planner.tower.present else None)
        shares = word_shares(planner.library, batch.captions, len(logits))
        total = F.binary_cross_entropy_with_logits(logits, shares, self.named.float(), reduction="sum")
        return share.mean(total, share.images)

    def validate(self, batch: Batch) -> None:
        planner = self.model.planner
        logits = planner(batch.regions)
        shares = word_shares(planner.library, batch.captions, len(logits))
        total = F.binary_cross_entropy_with_logits(logits, shares, reduction="sum")
        self.log_share("word_loss", total, len(logits))
        right = shares.gather(1, logits.topk(min(TOP, logits.shape[1])).indices) > 0
        self.log_share("top_words_named", right.sum(), right.numel())
