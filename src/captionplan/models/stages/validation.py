"""Captioning and scoring validation images as `evaluate` will."""

import hashlib
from collections import ChainMap
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from captionplan.data.batch import Batch
from captionplan.data.ragged import Ragged, spans
from captionplan.metrics.cider import cider_d
from captionplan.metrics.ngrams import Corpus
from captionplan.metrics.overlap import Cider
from captionplan.metrics.style import BadEndings
from captionplan.metrics.weighted_sum import WeightedSum
from captionplan.models.captioner import Captioner
from captionplan.models.search.beam import beam_search
from captionplan.models.stages.scored_by import CIDER
from captionplan.models.stages.stage import Task, finished
from captionplan.text.tokens import tokenize

# CIDEr-D over batches, for validation.


@lru_cache(maxsize=2**16)
def _word_code(word: str) -> int:
    """The same integer in every process, since torchmetrics gathers tensors and not strings."""
    return int.from_bytes(hashlib.blake2b(word.encode(), digest_size=7).digest())


class CiderD(Metric):
    """Document frequencies come from the references of the images that are scored."""

    higher_is_better = True
    full_state_update = False

    words: list[Tensor]
    lengths: list[Tensor]
    sentences: list[Tensor]  # for each image: 1 for its caption, which comes first, plus its references

    def __init__(self) -> None:
        super().__init__()
        for name in ("words", "lengths", "sentences"):
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(
        self, captions: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]
    ) -> None:
        def tensor(values: list[int]) -> Tensor:
            return torch.tensor(values, dtype=torch.long, device=self.device)

        groups = [[caption, *truths] for caption, truths in zip(captions, references, strict=True)]
        self.words.append(tensor([_word_code(word) for group in groups for words in group for word in words]))
        self.lengths.append(tensor([len(words) for group in groups for words in group]))
        self.sentences.append(tensor([len(group) for group in groups]))

    def compute(self) -> dict[str, Tensor]:
        words, lengths, counts = (
            dim_zero_cat(s).cpu().numpy() for s in (self.words, self.lengths, self.sentences)
        )
        sentences, starts = Ragged.from_lengths(words, lengths), np.cumsum(counts) - counts
        corpus = Corpus(sentences.take(starts), sentences.take(spans(starts + 1, counts - 1)), counts - 1)
        return {name: torch.tensor(value, dtype=torch.float64) for name, value in cider_d(corpus).items()}


# Captioning validation images as `evaluate` will: from the model's own plans, by beam search.

SUM = "weighted_sum"


class CaptionValidation(nn.Module):
    """It always measures CIDEr-D, and besides that the scores of `best_by`."""

    def __init__(self, task: Task, best_by: str = CIDER) -> None:
        super().__init__()
        self.task = task
        self.cider = CiderD()
        self.endings = BadEndings()
        self.monitor, self.higher_is_better = f"val/{Cider.name}", True
        chosen = WeightedSum.parse("best_by", best_by)
        self.best_by = None if list(chosen.weights) == [Cider.name] else chosen
        self.captions: dict[int, str] = {}  # this rank's, by image
        if self.best_by is not None:
            self.images = chosen.images(task.dataset, "val", task.sources)
            first, *others = chosen.prepare(list(self.images.values()))
            self.monitor = f"val/{SUM if others else first.name}"
            self.higher_is_better = bool(others) or first.weight > 0

    def update(self, model: Captioner, batch: Batch) -> None:
        task, dataset = self.task, self.task.dataset
        stepper = model.stepper(model.encode(batch.regions), task.max_words)
        found = beam_search(stepper, task.decoding, task.max_words).tolist()
        texts, images = list(map(dataset.vocabulary.decode, found)), batch.images.tolist()
        captions = list(map(tokenize, texts))
        self.cider.update(captions, [list(map(tokenize, dataset.images[i].references)) for i in images])
        self.endings.update(captions)
        self.captions.update(zip(images, texts, strict=True))

    def finish(self) -> dict[str, float]:
        self.cider.update([], [])  # an empty rank's placeholder would be a float, on which gloo aborts
        captions, self.captions = self.captions, {}
        scores = {}
        if self.best_by is not None:
            everyones = self.task.ranks.gather(captions)
            scores = self.task.ranks.from_leader(partial(self._score, self.best_by, ChainMap(*everyones)))
        return scores | {
            Cider.name: 100 * finished(self.cider)[Cider.name].item(),
            "bad_endings": finished(self.endings).item(),
        }

    def _score(self, best_by: WeightedSum, captions: Mapping[int, str]) -> dict[str, float]:
        images = sorted(captions)
        terms = best_by.terms([captions[i] for i in images], [self.images[i] for i in images])
        scores = {term.name: 100 * float(term.score.value) for term in terms}
        if len(terms) > 1:
            scores[SUM] = sum(100 * term.weight * float(term.score.value) for term in terms)
        return scores
