"""Stage 1: the writer learns to turn plans into sentences, from captions alone."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from captionplan.data.batch import Batch, Captions, Share
from captionplan.data.batching import Deal, Examples
from captionplan.data.dataset import Dataset
from captionplan.data.padding import padded
from captionplan.data.ragged import Ragged
from captionplan.data.vocabulary import PAD
from captionplan.methods.wordplan.corpus import encoded, read_corpus
from captionplan.methods.wordplan.network import WordPlan
from captionplan.methods.wordplan.stage import SharedSettings, shared_inputs, writing_loss
from captionplan.methods.wordplan.words import content_words, function_words
from captionplan.settings import bounded
from captionplan.stages.stage import Stage, Task


@dataclass(frozen=True)
class TextSettings(SharedSettings):
    epochs: int = bounded(1, 1)
    batch_size: int = bounded(128, 1)  # captions


class TextBatch(NamedTuple):
    images: Tensor  # none
    captions: Captions
    share: Share


class TextBatches(Examples):
    def __init__(self, captions: Ragged) -> None:
        self.captions = captions

    def __len__(self) -> int:
        return len(self.captions)

    def __getitem__(self, deal: Deal) -> TextBatch:
        own, count = deal.own or range(1), len(deal.images)
        words = padded([self.captions[deal.images[i]] for i in own], PAD).long()
        share = Share(count, count, own.start, own.start, deal.ranks if deal.own else 0)
        return TextBatch(words.new_empty(0), Captions(words, torch.arange(len(words))), share)


class TextStage(Stage[TextSettings]):
    model: WordPlan
    Settings = TextSettings
    trains = ("writer",)
    writes = False
    monitor = "val/caption_loss"

    content: Tensor

    def __init__(self, model: nn.Module, settings: TextSettings, task: Task) -> None:
        super().__init__(model, settings, task)
        vocabulary = task.dataset.vocabulary
        corpus = read_corpus(task.dataset, self.model.config.text)
        self.examples = TextBatches(encoded(corpus, vocabulary, task.max_words))
        content = content_words(vocabulary.words, function_words(corpus))
        self.register_buffer("content", content, persistent=False)

    @classmethod
    def inputs(cls, dataset: Dataset, settings: TextSettings) -> dict[str, Any]:
        return super().inputs(dataset, settings) | shared_inputs(dataset, settings)

    def on_train_epoch_start(self) -> None:
        self.train().model.eval()  # a pass or two over the text is too little to need dropout

    def loss(self, batch: Batch | TextBatch) -> Tensor:
        words, share = batch.captions.words, batch.share
        draws = torch.rand(share.captions, self.task.max_words + 2, generator=self.generator)
        own = draws[share.first_caption :][: len(words)]
        return share.mean(writing_loss(self.model, words, self.content, own), share.captions)

    def validate(self, batch: Batch) -> None:
        self.log_mean("caption_loss", self.loss(batch), batch.share.captions)
