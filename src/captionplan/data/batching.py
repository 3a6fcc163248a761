"""From a dataset to batches. A batch is some images, with all of their captions."""

from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch.utils.data import Dataset as TorchDataset

from captionplan.data.batch import Batch, Captions, Plans, Regions, Scaling, Share, Trees, padded
from captionplan.data.dataset import Dataset
from captionplan.data.inventory import NO_CLASS, Inventory
from captionplan.data.vocabulary import EOS, PAD, UNK

T = TypeVar("T")

EVALUATION_BATCH = 50


class Deal(NamedTuple):
    """A whole batch, and which share of it to read. Each micro-batch counts as a rank."""

    images: list[int]
    rank: int = 0
    ranks: int = 1

    @property
    def own(self) -> range:
        """As even as it goes: 10 over 4 is 3, 3, 2, 2."""
        each, extra = divmod(len(self.images), self.ranks)
        return range(*(rank * each + min(rank, extra) for rank in (self.rank, self.rank + 1)))


class Batches(TorchDataset[Batch]):
    """Indexed by a list of images or a Deal, so that a batch is read and assembled in one call."""

    def __init__(
        self, dataset: Dataset, scaling: Scaling | None, max_words: int, inventory: Inventory | None = None
    ) -> None:
        self.dataset, self.scaling, self.max_words, self.inventory = dataset, scaling, max_words, inventory

    def __getitem__(self, wanted: list[int] | Deal) -> Batch:
        dataset, deal = self.dataset, wanted if isinstance(wanted, Deal) else Deal(wanted)
        # DDP needs a step from every rank, so an idle one takes a weightless image.
        own = deal.own or range(1)
        groups = list(map(dataset.captions_of, deal.images))
        before = [0, *accumulate(map(len, groups))]
        written = own if self.inventory is None else range(len(groups))
        captions = [caption for i in written for caption in groups[i]]
        owner = torch.tensor([i - own.start for i in written for _ in groups[i]])
        images = [deal.images[i] for i in own]
        references = Captions(padded([self._words(caption) for caption in captions], PAD).long(), owner)
        return Batch(
            images=torch.tensor(images),
            regions=Regions.of(list(map(dataset.stored, images)), dataset.features.kind, self.scaling),
            captions=references if self.inventory else references.packed(len(images)),
            plans=Plans.of([self._plan(caption) for caption in captions], owner),
            share=Share(len(groups), before[-1], own.start, before[own.start], deal.ranks if deal.own else 0),
            trees=self.trees(captions),
        )

    def trees(self, captions: list[int]) -> Trees | None:
        if (inventory := self.inventory) is None:
            return None
        parses = self.dataset.check_parsed()
        phrases, merges = [], []
        for row, caption in enumerate(captions):
            words, parse = tuple(self.dataset.tokens[caption].tolist()), parses[caption]
            for span in parse.phrases:
                if span.end <= self.max_words:
                    phrases.append((row, *span, inventory.phrase_classes.get(words[slice(*span)], NO_CLASS)))
            for merge in parse.merges:
                if merge.end <= self.max_words:
                    connector = words[merge.connector_start : merge.connector_end]
                    merges.append((row, *merge, inventory.connector_classes.get(connector, NO_CLASS)))
        return Trees(torch.tensor(phrases).long().view(-1, 4), torch.tensor(merges).long().view(-1, 6))

    def _words(self, caption: int) -> np.ndarray:
        tokens = self.dataset.tokens[caption]
        known = np.where(tokens < len(self.dataset.vocabulary), tokens, UNK)
        # A caption that is cut short gets no end token, which would teach the model to stop mid-phrase.
        return np.append(known, EOS) if len(known) <= self.max_words else known[: self.max_words]

    def _plan(self, caption: int) -> np.ndarray:
        return self.dataset.plans[caption][self.dataset.mention_words[caption] < self.max_words]


class Examples(TorchDataset[Any]):
    """What a stage may train on in place of images. A Deal's `images` are then numbers below its length."""

    def __len__(self) -> int:
        raise NotImplementedError


def in_batches(images: list[T], size: int) -> list[list[T]]:
    return [images[start : start + size] for start in range(0, len(images), size)]
