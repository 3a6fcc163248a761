"""CompCap's noun-phrase classifier: which phrases an image's references use (section 3.1)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.data.batch import Batch
from captionplan.data.inventory import NO_CLASS
from captionplan.models.stages.stage import Stage, StageSettings

TOP = 7  # the paper's n


class PhrasesStage(Stage[StageSettings]):
    seed_offset = 4
    skips_weights = False
    reads_trees = True
    writes = False
    # The composer uses the ranking, which goes on improving after the loss has turned.
    monitor = f"val/recall_at_{TOP}"
    trains = ("phrases",)

    def loss(self, batch: Batch) -> Tensor:
        logits, targets, images = self._classify(batch)
        return batch.share.mean(_summed_loss(logits, targets), images)

    def validate(self, batch: Batch) -> None:
        logits, targets, images = self._classify(batch)
        hits = targets.gather(1, logits.topk(min(TOP, logits.shape[1])).indices)
        self.log_share("phrase_loss", _summed_loss(logits, targets), images)
        self.log_share(f"precision_at_{TOP}", hits.sum(), hits.numel())
        self.log_share(f"recall_at_{TOP}", hits.sum(), images and targets.sum().clamp(min=1))

    def _classify(self, batch: Batch) -> tuple[Tensor, Tensor, int]:
        """Logits and targets, and how many images of the whole batch have them.

        An image with no tree is left out, or it would teach that it shows nothing.
        """
        assert batch.trees is not None
        caption, _, _, phrase = batch.trees.phrases.T
        image = batch.captions.image[caption]
        known, parsed = (phrase != NO_CLASS) & batch.owns(image), image.unique()
        logits = self.model.get_submodule("phrases")(batch.regions).float()
        own = parsed[batch.owns(parsed)]
        targets = torch.zeros_like(logits).index_put_((image[known], phrase[known]), logits.new_ones(()))
        return logits[own], targets[own], len(parsed)


def _summed_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
