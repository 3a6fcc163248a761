"""The one DataModule. A batch is some images, with all of their captions."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Sampler
from torch.utils.data import Dataset as TorchDataset

from captionplan.data.batch import Batch, Captions, Plans, Regions, Scaling, Trees, padded
from captionplan.data.dataset import Dataset
from captionplan.data.inventory import NO_CLASS, Inventory
from captionplan.data.vocabulary import EOS, PAD, UNK

T = TypeVar("T")

EVALUATION_BATCH = 50


class Batches(TorchDataset[Batch]):
    """Indexed by a list of images, so that a batch is read and assembled in one call."""

    def __init__(
        self, dataset: Dataset, scaling: Scaling | None, max_words: int, inventory: Inventory | None = None
    ) -> None:
        self.dataset, self.scaling, self.max_words, self.inventory = dataset, scaling, max_words, inventory

    def __getitem__(self, images: Sequence[int]) -> Batch:
        dataset = self.dataset
        stored = [dataset.stored(image) for image in images]
        captions = [caption for image in images for caption in dataset.captions_of(image)]
        owner = torch.tensor([i for i, image in enumerate(images) for _ in dataset.captions_of(image)])
        return Batch(
            images=torch.tensor(images),
            regions=Regions.of(stored, dataset.features.kind, self.scaling),
            captions=Captions(padded([self._words(caption) for caption in captions], PAD).long(), owner),
            plans=Plans.of([self._plan(caption) for caption in captions], owner),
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


class EpochOrder(Sampler[list[int]]):
    """Batches of images, in an order that follows from the seed and the epoch alone."""

    def __init__(self, images: Sequence[int], batch_size: int, seed: int) -> None:
        self.images, self.batch_size, self.seed = images, batch_size, seed
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:  # Lightning calls this
        self.epoch = epoch

    def __len__(self) -> int:
        return -(-len(self.images) // self.batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        order = np.random.default_rng([self.seed, self.epoch]).permutation(self.images).tolist()
        yield from in_batches(order, self.batch_size)


def in_batches(images: list[T], size: int) -> list[list[T]]:
    return [images[start : start + size] for start in range(0, len(images), size)]


class CaptionDataModule(LightningDataModule):
    def __init__(
        self,
        dataset: Dataset,
        scaling: Scaling | None,
        max_words: int,
        batch_size: int = EVALUATION_BATCH,
        seed: int = 0,
        workers: int = 0,
        inventory: Inventory | None = None,
    ) -> None:
        super().__init__()
        self.dataset = dataset
        self.batches = Batches(dataset, scaling, max_words, inventory)
        self.batch_size, self.seed, self.workers = batch_size, seed, workers

    def train_dataloader(self) -> DataLoader[Batch]:
        order = EpochOrder(self.dataset.split("train"), self.batch_size, self.seed)
        if self.trainer is not None:
            # On resuming, workers start to read before Lightning sets the epoch, and `current_epoch` lags.
            order.set_epoch(self.trainer.fit_loop.epoch_progress.current.ready)
        return self._loader(order)

    def val_dataloader(self) -> DataLoader[Batch]:
        return self._loader(in_batches(self.dataset.split("val"), EVALUATION_BATCH))

    def _loader(self, order: EpochOrder | list[list[int]]) -> DataLoader[Batch]:
        return DataLoader(
            self.batches,
            batch_size=None,
            sampler=order,
            num_workers=self.workers,
            pin_memory=torch.cuda.is_available(),
            generator=torch.Generator(),  # or each loader would draw from the generator that dropout uses
        )
