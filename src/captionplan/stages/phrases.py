"""CompCap's noun-phrase classifier: which phrases an image's references use (section 3.1)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.data.batch import Batch
from captionplan.data.inventory import NO_CLASS
from captionplan.models.compcap.network import CompCap
from captionplan.stages.stage import Stage, StageSettings, Task

TOP = 7  # the paper's n


class PhrasesStage(Stage[StageSettings]):
    monitor = "val/phrase_loss"
    model: CompCap

    def __init__(self, model: CompCap, settings: StageSettings, task: Task) -> None:
        super().__init__(model, settings, task)
        self.train_only(model.phrases)

    def loss(self, batch: Batch) -> Tensor:
        logits = self.model.phrases(batch.regions).float()
        return _loss(logits, _targets(batch, logits))

    def validation_step(self, batch: Batch) -> None:
        logits = self.model.phrases(batch.regions).float()
        targets = _targets(batch, logits)
        hits = targets.gather(1, logits.topk(min(TOP, logits.shape[1])).indices)
        self.log_mean(self.monitor, _loss(logits, targets), len(logits))
        self.log_mean(f"val/precision_at_{TOP}", hits.mean(), len(logits))
        self.log_share(f"val/recall_at_{TOP}", hits.sum(), targets.sum())


def _targets(batch: Batch, logits: Tensor) -> Tensor:
    assert batch.trees is not None
    caption, _, _, phrase = batch.trees.phrases[batch.trees.phrases[:, -1] != NO_CLASS].T
    return torch.zeros_like(logits).index_put_((batch.captions.image[caption], phrase), logits.new_ones(()))


def _loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Summed over phrases, then averaged over images."""
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / len(logits)
