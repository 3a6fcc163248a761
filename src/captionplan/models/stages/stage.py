"""`Stage`, a thin LightningModule: an optimiser, its schedule, its means, and which parts it moves."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Generic, Literal, TypeVar

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torchmetrics import Metric

from captionplan.data.batch import Batch
from captionplan.data.batching import Examples
from captionplan.data.dataset import Dataset
from captionplan.metrics.sources import NO_SOURCES, Sources
from captionplan.models.captioner import stages_of
from captionplan.models.search.beam import BeamSettings
from captionplan.runtime.hardware import Precision, Ranks, computing_in
from captionplan.runtime.settings import bounded

# Means over an epoch and over the ranks, whose sums stay on the device until they are wanted.

Number = Tensor | float


class Totals:
    def __init__(self) -> None:
        self.sums: dict[str, tuple[Number, Number]] = {}

    def add(self, name: str, total: Tensor, count: Number) -> None:
        before, counted = self.sums.get(name, (0.0, 0))
        self.sums[name] = before + total.detach().double(), counted + count

    def gathered(self, ranks: Ranks) -> dict[str, tuple[float, float]]:
        own = {name: (float(total), float(count)) for name, (total, count) in self.sums.items()}
        return _summed(ranks.gather(own))

    def means(self, ranks: Ranks) -> dict[str, float]:
        """What was never counted is left out."""
        return {name: total / count for name, (total, count) in self.gathered(ranks).items() if count}


def finished(metric: Metric) -> Any:
    """A metric's value over all the ranks, of which some may have had no batch. It is then reset."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*was called before the ``update``")
        value = metric.compute()
    metric.reset()
    return value


def _summed(parts: Iterable[dict[str, tuple[float, float]]]) -> dict[str, tuple[float, float]]:
    sums: dict[str, tuple[float, float]] = {}
    for part in parts:
        for name, (total, count) in part.items():
            before, counted = sums.get(name, (0, 0))
            sums[name] = before + total, counted + count
    return sums


# What the stages share: an optimiser, its schedule, and which parts of the model it moves.


@dataclass(frozen=True)
class StageSettings:
    epochs: int = bounded(10, 1)
    batch_size: int = bounded(10, 1)  # images, each with all of its captions
    fraction: float = bounded(1.0, 0, 1)  # of the training images
    passes: int = bounded(1, 1, 1000)  # over those images in an epoch
    lr: float = bounded(2e-4, 0)
    warmup_steps: int = bounded(0, 0)
    schedule: Literal["constant", "cosine"] = "constant"
    weight_decay: float = bounded(0.0, 0)
    clip_norm: float = bounded(0.0, 0)  # 0 does not clip
    freeze: list[str] = field(default_factory=list)  # parts of the model that this stage leaves alone
    micro_batches: int = bounded(1, 1, 1000)  # pieces that a rank computes its share of a batch in
    callbacks: list[Any] = field(default_factory=list)  # each a name, or {name: arguments}


@dataclass(frozen=True)
class Task:
    """What a stage needs to know besides its model and its own settings."""

    dataset: Dataset
    max_words: int
    decoding: BeamSettings
    precision: Precision = "fp32"
    ranks: Ranks = field(default_factory=Ranks)
    sources: Sources = NO_SOURCES  # for the metrics that reward it or choose its epoch
    held_out: Sequence[str] = ()  # words that it must not be taught


S = TypeVar("S", bound=StageSettings)


class Stage(LightningModule, Generic[S]):
    """A subclass gives `loss` and `validate`, and measures `monitor`, which picks the epoch to keep.

    A loss is a sum over this rank's share, scaled by `batch.share.mean`.
    """

    Settings: ClassVar[type[StageSettings]] = StageSettings  # its section of a recipe
    # So that no stage replays another's order. By default it follows from the stage's place.
    seed_offset: ClassVar[int | None] = None
    reads_trees: ClassVar[bool] = False
    writes: ClassVar[bool] = True  # whether a model can write captions once it has had this stage

    model: Any  # the network. A subclass says which kind
    monitor: str
    trains: ClassVar[tuple[str, ...]] = ()  # parts of a model; by default, all that no stage is named after
    must_beat_its_start: ClassVar[bool] = False
    # Whether one share of a batch may leave a weight without a gradient where another does not.
    skips_weights: ClassVar[bool] = True
    watched = True  # whether a callback may read a step's loss, which the ranks then have to add up
    examples: Examples | None = None  # what it trains on, if not the training images

    def __init__(self, model: nn.Module, settings: S, task: Task) -> None:
        super().__init__()
        self.model, self.settings, self.task = model, settings, task
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(self.moves(model, name, settings))
        self.generator = torch.Generator()  # draws the same on every rank, unlike dropout's
        self.training_totals, self.validation_totals = Totals(), Totals()
        self.step_totals = Totals()
        self.epoch_metrics: dict[str, float] = {}  # the last epoch's
        self.step_metrics: dict[str, float] = {}  # the last step's, if it is one for the logs

    @classmethod
    def moves(cls, model: nn.Module, parameter: str, settings: StageSettings) -> bool:
        part = parameter.partition(".")[0]
        reached = part in cls.trains if cls.trains else part not in stages_of(model)
        return reached and part not in settings.freeze

    @classmethod
    def searches(cls, settings: Any) -> bool:
        """Whether the recipe's search decides which epoch is kept, and so is part of the stage's id."""
        return cls.writes

    @classmethod
    def inputs(cls, dataset: Dataset, settings: Any) -> dict[str, Any]:
        """Fingerprints of whatever it reads that the dataset's own fingerprint leaves out."""
        return {"trees": dataset.check_parsed().fingerprint} if cls.reads_trees else {}

    @classmethod
    def scored_by(cls, settings: Any) -> dict[str, str]:
        """Its weighted sums of metrics, by split: a reward's on "train", and the best epoch's on "val"."""
        return {}

    @cached_property
    def higher_is_better(self) -> bool:
        return not self.monitor.endswith("loss")

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def validate(self, batch: Batch) -> None:
        raise NotImplementedError

    def scores(self) -> dict[str, float]:
        """Compute and reset the validation metrics that are not plain means. Every rank calls it."""
        return {}

    def training_step(self, batch: Batch) -> Tensor:
        with computing_in(self.task.precision, self.device):
            loss = self.loss(batch)
        self.log_mean("loss", loss, batch.share.images)
        return loss

    def validation_step(self, batch: Batch) -> None:
        if batch.share.weight:
            self.generator.manual_seed(int(batch.images[0]))  # so that every epoch meets the same negatives
            with computing_in(self.task.precision, self.device):
                self.validate(batch)

    def log_mean(self, name: str, value: Tensor, count: int) -> None:
        """Log the epoch's mean of a value that is a mean over `count` things in this batch."""
        self.log_share(name, value * count, count)

    def log_share(self, name: str, total: Tensor, count: Tensor | int) -> None:
        """The same for a sum over `count` things, of which a batch may have none."""
        if self.training:
            self.training_totals.add(name, total, count)
            self.step_totals.add(name, total, count)
        else:
            self.validation_totals.add(name, total, count)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Log the step's loss, which stays on the device, and on a step for the logs the rest as well."""
        totals, ranks = self.step_totals, self.task.ranks
        self.step_totals, self.step_metrics = Totals(), {}
        if self.watched:
            total, count = totals.sums["loss"]
            self.log("train/loss_step", total / count, logger=False, sync_dist=ranks.count > 1)
        if (self.global_step + 1) % self.trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            self.step_metrics = {f"train/{name}_step": mean for name, mean in totals.means(ranks).items()}
            self._log_exactly({k: mean for k, mean in self.step_metrics.items() if k != "train/loss_step"})

    def on_validation_epoch_end(self) -> None:
        self.epoch_metrics = self.finish_epoch()
        self._log_exactly(self.epoch_metrics)

    def _log_exactly(self, metrics: dict[str, float]) -> None:
        """They are already the same on every rank. Lightning would round a float to 32 bits."""
        for name, value in metrics.items():
            self.log(name, torch.tensor(value, dtype=torch.float64, device=self.device), logger=False)

    def finish_epoch(self) -> dict[str, float]:
        scores = self.scores() if self.task.dataset.split("val") else {}
        phases = {
            "train": self.training_totals.means(self.task.ranks),
            "val": self.validation_totals.means(self.task.ranks) | scores,
        }
        self.training_totals, self.validation_totals = Totals(), Totals()
        return {f"{phase}/{name}": own[name] for phase, own in phases.items() for name in sorted(own)}

    def on_train_epoch_start(self) -> None:
        self.train()
        for part in self.model.children():
            if {parameter.requires_grad for parameter in part.parameters()} == {False}:
                part.eval()

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        groups = [
            {"params": [p for p in trained if p.ndim > 1], "weight_decay": self.settings.weight_decay},
            {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},  # biases and norms
        ]
        return torch.optim.AdamW(groups, lr=self.settings.lr, fused=True)

    @cached_property
    def schedule(self) -> torch.optim.lr_scheduler.LambdaLR:
        settings = self.settings
        batches = math.ceil(len(self.examples or self.task.dataset.split("train")) / settings.batch_size)
        steps = settings.epochs * settings.passes * batches

        def rate(step: int) -> float:
            decay = (1 + math.cos(math.pi * step / steps)) / 2 if settings.schedule == "cosine" else 1
            return decay * min(1, (step + 1) / (settings.warmup_steps + 1))

        return torch.optim.lr_scheduler.LambdaLR(self.optimizer, rate)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return {"optimizer": self.optimizer, "lr_scheduler": {"scheduler": self.schedule, "interval": "step"}}
