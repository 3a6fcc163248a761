"""The one DataModule, which deals batches to the ranks."""

import signal
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader

from captionplan.data.batch import Batch
from captionplan.data.batching import EVALUATION_BATCH, Batches, Deal, Examples, in_batches
from captionplan.runtime.hardware import Ranks
from captionplan.runtime.stopping import STOPPING

SECONDS_TO_SAVE = 300


def epoch_order(images: Sequence[int], batch_size: int, seed: int, epoch: int) -> list[list[int]]:
    return in_batches(np.random.default_rng([seed, epoch]).permutation(images).tolist(), batch_size)


class _RestOfEpoch:
    """Its length is the whole epoch's, since Lightning's count goes on from the batches that are done."""

    def __init__(self, deals: list[Deal], done: int) -> None:
        self.deals, self.done = deals, done

    def __len__(self) -> int:
        return len(self.deals)

    def __iter__(self) -> Iterator[Deal]:
        return iter(self.deals[self.done :])


class CaptionDataModule(LightningDataModule):
    def __init__(
        self,
        batches: Batches,
        batch_size: int = EVALUATION_BATCH,
        seed: int = 0,
        workers: int = 0,
        ranks: Ranks | None = None,
        passes: int = 1,
        micro_batches: int = 1,
        examples: Examples | None = None,
    ) -> None:
        super().__init__()
        self.batches, self.dataset, self.ranks = batches, batches.dataset, ranks or Ranks()
        self.batch_size, self.seed, self.workers, self.passes = batch_size, seed, workers, passes
        self.examples = examples
        self.training = range(len(examples)) if examples else self.dataset.split("train")
        self.steps_an_epoch = passes * -(-len(self.training) // batch_size)
        self.micro_batches = micro_batches
        first = self.ranks.rank * micro_batches
        self.shares = range(first, first + micro_batches)  # this rank's, of each batch

    @property
    def step(self) -> int:
        """How many whole batches are done, over all epochs."""
        return self.trainer.global_step if self.trainer else 0

    @property
    def epochs_begun(self) -> int:
        return -(-self.step // self.steps_an_epoch)

    def ends_a_step(self, batch_idx: int) -> bool:
        """Whether the loader's item of this number is the last micro-batch of a batch."""
        return (batch_idx + 1) % self.micro_batches == 0

    def train_dataloader(self) -> DataLoader[Batch]:
        """The rest of the current epoch. Every batch, however short, comes in `micro_batches` pieces."""
        epoch = self.trainer.current_epoch if self.trainer else 0
        passes = range(epoch * self.passes, (epoch + 1) * self.passes)
        order = [batch for n in passes for batch in epoch_order(self.training, self.batch_size, self.seed, n)]
        all_shares = self.ranks.count * self.micro_batches
        deals = [Deal(images, share, all_shares) for images in order for share in self.shares]
        steps_done = self.step - epoch * self.steps_an_epoch
        return self._loader(_RestOfEpoch(deals, steps_done * self.micro_batches), self.examples)

    def val_dataloader(self) -> DataLoader[Batch]:
        """Whole batches go round the ranks, so each is the same on any number of them."""
        order = in_batches(self.dataset.split("val"), EVALUATION_BATCH)
        if not order:  # an empty share, so that Lightning still calls what ends an epoch
            return self._loader([Deal(self.dataset.split("train")[:1], rank=1, ranks=2)])
        own = list(map(Deal, order[self.ranks.rank :: self.ranks.count]))
        idle = Deal(order[0][:1], rank=1, ranks=2)
        return self._loader(own + [idle] * (-(-len(order) // self.ranks.count) - len(own)))

    def _loader(self, order: Iterable[Deal], examples: Examples | None = None) -> DataLoader[Batch]:
        return DataLoader(
            examples or self.batches,
            batch_size=None,
            sampler=order,
            num_workers=self.workers,
            worker_init_fn=_outlast_signals,
            pin_memory=self.ranks.device.type == "cuda",
            generator=torch.Generator(),  # or each loader would draw from the generator that dropout uses
        )


def _outlast_signals(_: int) -> None:
    """A signal to the whole job reaches the workers too, and their death would end it before it has saved."""
    for number in STOPPING:
        signal.signal(number, lambda *_: signal.alarm(SECONDS_TO_SAVE))
