"""Captioning validation images as `evaluate` will: from the model's own plans, by beam search."""

from torch import nn

from captionplan.data.batch import Batch
from captionplan.data.tokenizer import tokenize
from captionplan.decoding.beam import beam_search
from captionplan.metrics.endings import BadEndings
from captionplan.metrics.running_cider import CiderD
from captionplan.models.captioner import Captioner
from captionplan.stages.stage import Task
from captionplan.stages.totals import finished


class CaptionValidation(nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task
        self.cider = CiderD()
        self.endings = BadEndings()

    def update(self, model: Captioner, batch: Batch) -> None:
        task, dataset = self.task, self.task.dataset
        stepper = model.stepper(model.encode(batch.regions), task.max_words)
        found = beam_search(stepper, task.decoding, task.max_words).tolist()
        captions = [tokenize(dataset.vocabulary.decode(words)) for words in found]
        references = [list(map(tokenize, dataset.images[i].references)) for i in batch.images.tolist()]
        self.cider.update(captions, references)
        self.endings.update(captions)

    def finish(self) -> dict[str, float]:
        self.cider.update([], [])  # an empty rank's placeholder would be a float, on which gloo aborts
        return {
            "CIDEr-D": 100 * finished(self.cider)["CIDEr-D"].item(),
            "bad_endings": finished(self.endings).item(),
        }
