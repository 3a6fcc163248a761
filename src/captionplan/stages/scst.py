"""Stage 4: self-critical sequence training, for any captioner (HS-PLAN Eq 20).

Shapes: B images, C samples an image, T words.
"""

from dataclasses import dataclass
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from captionplan.data.batch import Batch, Captions
from captionplan.data.vocabulary import PAD
from captionplan.decoding.sampling import greedy, sample
from captionplan.decoding.stepper import word_log_probs
from captionplan.errors import InputError
from captionplan.models.captioner import Captioner
from captionplan.settings import bounded
from captionplan.stages.reward import CiderReward
from captionplan.stages.stage import Stage, StageSettings, Task
from captionplan.stages.validation import CaptionValidation


@dataclass(frozen=True)
class SCSTSettings(StageSettings):
    lr: float = bounded(1e-5, 0)
    samples: int = bounded(5, 1, 100)
    temperature: float = bounded(1.0, 0.01, 10)  # of the distribution that is both sampled and differentiated
    baseline: Literal["mean", "greedy"] = "mean"  # of the other samples (Luo 2020), or Rennie et al. 2017

    def __post_init__(self) -> None:
        if self.baseline == "mean" and self.samples == 1:
            raise InputError(
                "scst.baseline=mean needs scst.samples of 2 or more. Or use scst.baseline=greedy."
            )


def sample_log_probs(model: Captioner, memory: Any, samples: Tensor, temperature: float = 1) -> Tensor:
    """[B, C] the log-probability that `sample` draws `samples` [B, C, T], in one teacher-forced pass."""
    words = samples.flatten(0, 1)
    image = torch.arange(len(samples), device=words.device).repeat_interleave(samples.shape[1])
    caption, position = (words != PAD).nonzero(as_tuple=True)
    logits = model.word_logits(memory, Captions(words, image)) / temperature
    log_probs = word_log_probs(logits, first=position == 0)
    chosen = log_probs.gather(1, words[caption, position, None])[:, 0]
    return chosen.new_zeros(len(words)).index_add(0, caption, chosen).view(samples.shape[:2])


class SCSTStage(Stage[SCSTSettings]):
    monitor = "val/CIDEr-D"

    def __init__(self, model: nn.Module, settings: SCSTSettings, task: Task) -> None:
        super().__init__(model, settings, task)
        self.reward = CiderReward(task.dataset)
        self.validation = CaptionValidation(task)

    def on_train_epoch_start(self) -> None:
        # Samples come from a cached pass and their gradient from a second one. Only without dropout are
        # the two the same distribution.
        self.model.eval()

    def loss(self, batch: Batch) -> Tensor:
        model, max_words = cast(Captioner, self.model), self.task.max_words
        memory, temperature = model.encode(batch.regions), self.settings.temperature
        samples = sample(model.stepper(memory, max_words), self.settings.samples, max_words, temperature)
        rewards = self.reward(samples, batch.images)
        if self.settings.baseline == "greedy":
            baseline = self.reward(greedy(model.stepper(memory, max_words), max_words)[:, None], batch.images)
        else:
            baseline = (rewards.sum(dim=1, keepdim=True) - rewards) / (self.settings.samples - 1)
        self.log_mean("train/reward", 100 * rewards.mean(), len(rewards))
        return -((rewards - baseline) * sample_log_probs(model, memory, samples, temperature)).mean()

    def validation_step(self, batch: Batch) -> None:
        self.validation.update(cast(Captioner, self.model), batch)

    def on_validation_epoch_end(self) -> None:
        self.log_dict(self.validation.finish())
