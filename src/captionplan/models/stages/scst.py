"""Self-critical sequence training for any captioner (HS-PLAN Eq 20), and its reward."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from captionplan.data.batch import Batch, Captions
from captionplan.data.dataset import Dataset
from captionplan.data.ragged import Ragged, spans
from captionplan.data.vocabulary import EOS, PAD
from captionplan.metrics.cider import Rarity, similarities
from captionplan.metrics.ngrams import Corpus
from captionplan.metrics.overlap import Cider
from captionplan.metrics.sources import NO_SOURCES, Sources
from captionplan.metrics.weighted_sum import WeightedSum
from captionplan.models.captioner import Captioner
from captionplan.models.layers.transformer import WriterStepper
from captionplan.models.search.sampling import sample
from captionplan.models.search.stepper import word_log_probs
from captionplan.models.stages.captioner import log_likelihood
from captionplan.models.stages.scored_by import CIDER, spell
from captionplan.models.stages.stage import Stage, StageSettings, Task
from captionplan.models.stages.validation import CaptionValidation
from captionplan.runtime import hardware
from captionplan.runtime.errors import InputError
from captionplan.runtime.linear import Replay
from captionplan.runtime.settings import bounded

# What a sampled caption is worth: CIDEr-D, or any weighted sum of scores.


class Reward:
    """On the scores' own scales, where a good caption's CIDEr-D is about 1."""

    def __init__(self, choice: str, dataset: Dataset, sources: Sources = NO_SOURCES) -> None:
        chosen = WeightedSum.parse("The reward", choice)
        self.vocabulary = dataset.vocabulary
        self.cider_weight = chosen.weights.get(Cider.name, 0)
        self.cider = CiderReward(dataset) if self.cider_weight else None
        self.others = chosen.without(Cider.name)
        if self.others.weights:
            self.images = self.others.images(dataset, "train", sources)
            self.others.prepare(list(self.images.values()), as_reward=True)

    def __call__(self, words: Tensor, images: Tensor) -> Tensor:
        """Rewards [B, C] for captions [B, C, T] of the dataset's `images` [B]."""
        rewards = torch.zeros(words.shape[:2], device=words.device)
        if self.cider is not None:
            rewards += self.cider_weight * self.cider(words, images)
        if self.others.weights:
            captions = list(map(self.vocabulary.decode, words.flatten(0, 1).tolist()))
            described = [self.images[image] for image in images.repeat_interleave(words.shape[1]).tolist()]
            rewards += (
                torch.from_numpy(self.others.per_caption(captions, described)).to(rewards).view_as(rewards)
            )
        return rewards


class CiderReward:
    """CIDEr-D on word ids, with document frequencies from the training split.

    The end token counts as a word. Without it, a caption gains by stopping on "with a".
    """

    def __init__(self, dataset: Dataset) -> None:
        self.offsets, tokens = dataset.caption_offsets, dataset.tokens
        self.ended = Ragged.from_lengths(
            np.insert(tokens.values, tokens.offsets[1:], EOS), tokens.lengths + 1
        )
        self.rarity = Rarity(*self._references(np.array(dataset.split("train"))))

    def __call__(self, words: Tensor, images: Tensor) -> Tensor:
        ids = words.cpu().numpy()
        captions = Ragged.from_lengths(ids[real := ids != PAD], real.sum(axis=2).ravel())
        scores = similarities(self.rarity, Corpus(captions, *self._references(images.cpu().numpy())))
        return torch.from_numpy(scores.astype(np.float32).reshape(ids.shape[:2])).to(words.device)

    def _references(self, images: np.ndarray) -> tuple[Ragged, np.ndarray]:
        counts = self.offsets[images + 1] - self.offsets[images]
        return self.ended.take(spans(self.offsets[images], counts)), counts


# Stage 4: self-critical sequence training, for any captioner (HS-PLAN Eq 20).
# Shapes: B images, C samples an image, T words.


@dataclass(frozen=True)
class SCSTSettings(StageSettings):
    lr: float = bounded(1e-5, 0)
    samples: int = bounded(5, 1, 100)
    temperature: float = bounded(1.0, 0.01, 10)  # of the distribution that is both sampled and differentiated
    baseline: Literal["mean", "greedy"] = "mean"  # of the other samples (Luo 2020), or Rennie et al. 2017
    reward: str = CIDER  # a metric, or a weighted sum
    best_by: str = "reward"  # or another of those

    @property
    def chosen_by(self) -> str:
        return self.reward if self.best_by == "reward" else self.best_by

    def __post_init__(self) -> None:
        spell(self, "scst.reward")
        spell(self, "scst.best_by", "reward")
        if self.baseline == "mean" and self.samples == 1:
            raise InputError(
                "scst.baseline=mean needs scst.samples of 2 or more. Or use scst.baseline=greedy."
            )


def sample_log_probs(
    model: Captioner, memory: Any, samples: Tensor, temperature: float = 1, device: torch.device | None = None
) -> Tensor:
    """[B, C] the log-probability that `sample` draws `samples` [B, C, T], in one teacher-forced pass.

    They are packed where they are, and then moved to the model's `device`.
    """
    image = torch.arange(len(samples), device=samples.device).repeat_interleave(samples.shape[1])
    captions = Captions(samples.flatten(0, 1), image).packed(len(samples)).to(device or samples.device)
    caption, position, *_ = captions.packing(len(samples))
    logits = model.word_logits(memory, captions)
    logits = logits if temperature == 1 else logits / temperature
    chosen = log_likelihood(logits, captions.targets(), 0, partial(word_log_probs, first=position == 0))
    return chosen.new_zeros(len(image)).index_add(0, caption, chosen).view(samples.shape[:2])


class SCSTStage(Stage[SCSTSettings]):
    model: Captioner
    Settings = SCSTSettings
    seed_offset = 3
    skips_weights = False
    must_beat_its_start = True

    def __init__(self, model: nn.Module, settings: SCSTSettings, task: Task) -> None:
        super().__init__(model, settings, task)
        self.reward = Reward(settings.reward, task.dataset, task.sources)
        self.validation = CaptionValidation(task, settings.chosen_by)
        self.monitor, self.higher_is_better = self.validation.monitor, self.validation.higher_is_better

    @classmethod
    def scored_by(cls, settings: SCSTSettings) -> dict[str, str]:
        return {"train": settings.reward, "val": settings.chosen_by}

    def on_train_epoch_start(self) -> None:
        # Samples come from a cached pass and their gradient from a second one. Only without dropout are
        # the two the same distribution.
        self.train().get_submodule("model").eval()

    def memory(self, batch: Batch) -> Any:
        """What an image's samples are written from."""
        return self.model.encode(batch.regions)

    def loss(self, batch: Batch) -> Tensor:
        model, max_words, settings = self.model, self.task.max_words, self.settings
        memory, share, count = self.memory(batch), batch.share, settings.samples
        # Drawn for the whole batch, so that an image gets the same samples on whichever rank it is.
        draws = torch.rand(share.images, count, max_words, generator=self.generator)[share.first_image :]
        draws = draws[: len(batch.images)].to(self.device, non_blocking=True)
        images, with_greedy = batch.images.to("cpu", non_blocking=True), settings.baseline == "greedy"
        stepper, on_cpu = model.stepper(memory, max_words), not hardware.runs_ahead(self.device)
        replay = Replay(stepper.writer if on_cpu and type(stepper) is WriterStepper else None)
        with replay.recording():
            written = sample(stepper, draws, settings.temperature, with_greedy, stop_early=on_cpu)
        written = written.cpu()  # the step's one wait for a GPU
        torch.clear_autocast_cache()  # the decoder's weights were cast without their gradients

        rewards, rival = (
            self.reward(written, images).to(self.device, non_blocking=True).tensor_split([count], 1)
        )
        baseline = rival if with_greedy else (rewards.sum(dim=1, keepdim=True) - rewards) / (count - 1)
        self.log_mean("reward", share.mean(100 * rewards.sum(), share.images * count), share.images)
        with replay.replaying((samples := written[:, :count]) != PAD):
            log_probs = sample_log_probs(model, memory, samples, settings.temperature, self.device)
        return share.mean(((baseline - rewards) * log_probs).sum(), share.images * count)

    def validate(self, batch: Batch) -> None:
        self.validation.update(self.model, batch)

    def scores(self) -> dict[str, float]:
        return self.validation.finish()
