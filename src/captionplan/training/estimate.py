"""`--dry-run`: what a recipe's stages will take, from a few real steps. Nothing is written."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from statistics import median
from typing import Any

import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, nn

from captionplan.data.batching import EVALUATION_BATCH, Batches, Deal
from captionplan.data.datamodule import epoch_order
from captionplan.data.dataset import Dataset
from captionplan.models.method import Method
from captionplan.models.stages.stage import Task
from captionplan.runtime.counting import Work
from captionplan.runtime.hardware import CPU, Precision, Ranks, gpu_count
from captionplan.training.start import check_backbone, choose_stages

SECONDS_TO_TIME, MOST_STEPS = 2.0, 20
# For a GPU that is not here. The first two are fitted to the training steps that docs/scaling.md times on an
# H100, where launching operations takes all the time. The last is a guess, which only large batches reach.
SECONDS_A_STEP, SECONDS_AN_OPERATION, FLOPS = 16e-3, 17e-6, 100e12
COUNTED_IN: Precision = "fp32"  # as those steps were, for the fit
STATED_RATE = (
    f"{1e3 * SECONDS_A_STEP:.0f} ms a step and {1e6 * SECONDS_AN_OPERATION:.0f} microseconds an operation, "
    f"or at most {FLOPS / 1e12:.0f} TFLOP/s"
)


@dataclass(frozen=True)
class Estimate:
    stage: str
    steps: int
    hours: float  # on one device
    memory_gb: float  # of weights, their gradients, Adam's moments and a step's activations
    disk_gb: float  # of the checkpoint that is kept


def is_timed(accelerator: str) -> bool:
    return accelerator == "cpu" or gpu_count() > 0


def estimate(
    method: Method, dataset: Dataset, accelerator: str, through: str | None = None
) -> Iterator[Estimate]:
    recipe, timed = method.recipe, is_timed(accelerator)
    check_backbone(recipe, dataset)
    dataset, device = method.view(dataset, None), torch.device(accelerator) if timed else CPU
    inventory = method.inventory(dataset, None)
    network = method.build(dataset.features.kind, dataset.vocabulary.words, inventory)
    # An untrained model never ends a caption, so its searches are cut where a trained one's would end.
    words = min(recipe.data.max_words, round(dataset.tokens.lengths.mean()) + 3)
    seconds, precision = (partial(_timed, device), recipe.precision) if timed else (_counted, COUNTED_IN)
    validated = dataset.split("val")[: EVALUATION_BATCH if timed else 2]  # more launch no more operations
    for name in choose_stages(method, network, through):
        settings, began = recipe.section(name), time.monotonic()
        own = dataset.thinned(settings.fraction, recipe.seed)
        sources, held_out = recipe.scoring.sources, recipe.data.held_out
        task = Task(own, words, recipe.decoding, precision, Ranks(device), sources, held_out)
        stage = method.stages[name](network, settings, task).to(device)
        setting_up = time.monotonic() - began
        batches = Batches(own, None, words, inventory if stage.reads_trees else None)
        training = range(len(stage.examples)) if stage.examples else own.split("train")
        # One batch, since a CPU compiles for each new shape, and a real run soon has met them all.
        deal = Deal(epoch_order(training, settings.batch_size, 0, 0)[0])

        def step(stage: Any = stage, batches: Batches = batches, deal: Deal = deal) -> None:
            batch = move_data_to_device((stage.examples or batches)[deal], device)
            stage.optimizer.zero_grad()
            stage.training_step(batch).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            stage.optimizer.step()

        @torch.no_grad()
        def validate(stage: Any = stage, batches: Batches = batches) -> None:
            stage.eval().validation_step(move_data_to_device(batches[validated], device))

        stage.on_train_epoch_start()
        activations = _saved_bytes(step, list(network.parameters())) / settings.micro_batches
        steps = settings.epochs * settings.passes * ceil(len(training) / settings.batch_size)
        total = setting_up + steps * seconds(step)
        if checks := len(dataset.split("val")) / EVALUATION_BATCH:
            total += settings.epochs * max(checks, 1) * seconds(validate)
        stored = sum(tensor.nbytes for tensor in network.state_dict().values())
        moved = sum(weights.nbytes for weights in network.parameters() if weights.requires_grad)
        yield Estimate(name, steps, total / 3600, (stored + 3 * moved + activations) / 1e9, stored / 1e9)


def _saved_bytes(step: Callable[[], None], weights: Sequence[Tensor]) -> int:
    sizes: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        step()
    own = {tensor.data_ptr() for tensor in weights}
    return sum(size for address, size in sizes.items() if address not in own)


def _timed(device: torch.device, work: Callable[[], None]) -> float:
    times: list[float] = []
    while len(times) < 2 or (sum(times) < SECONDS_TO_TIME and len(times) < MOST_STEPS):
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return median(times[len(times) // 2 :])  # the first ones wait for fresh memory


def _counted(work: Callable[[], None]) -> float:
    with Work() as done:
        work()
    return max(SECONDS_A_STEP + done.operations * SECONDS_AN_OPERATION, done.flops / FLOPS)
