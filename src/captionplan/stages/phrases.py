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
    # The composer uses the ranking, which goes on improving after the loss has turned.
    monitor = f"val/recall_at_{TOP}"
    model: CompCap

    def __init__(self, model: CompCap, settings: StageSettings, task: Task) -> None:
        super().__init__(model, settings, task)
        self.train_only(model.phrases)

    def loss(self, batch: Batch) -> Tensor:
        logits, targets = self._classify(batch)
        return _summed_loss(logits, targets) / max(len(logits), 1)

    def validation_step(self, batch: Batch) -> None:
        logits, targets = self._classify(batch)
        hits = targets.gather(1, logits.topk(min(TOP, logits.shape[1])).indices)
        self.log_share("val/phrase_loss", _summed_loss(logits, targets), len(logits))
        self.log_share(f"val/precision_at_{TOP}", hits.sum(), hits.numel())
        self.log_share(self.monitor, hits.sum(), len(logits) and max(int(targets.sum()), 1))

    def _classify(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Logits and targets. An image with no tree is left out, or it would teach that it shows nothing."""
        assert batch.trees is not None
        caption, _, _, phrase = batch.trees.phrases.T
        image, known = batch.captions.image[caption], phrase != NO_CLASS
        logits = self.model.phrases(batch.regions).float()
        targets = torch.zeros_like(logits).index_put_((image[known], phrase[known]), logits.new_ones(()))
        return logits[image.unique()], targets[image.unique()]


def _summed_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
