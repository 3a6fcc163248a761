"""Stage 4: self-critical sequence training, for any captioner (HS-PLAN Eq 20).

Shapes: B images, C samples an image, T words.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from captionplan.data.batch import Batch, Captions
from captionplan.data.vocabulary import PAD
from captionplan.decoding.sampling import sample
from captionplan.decoding.stepper import word_log_probs
from captionplan.errors import InputError
from captionplan.models.captioner import Captioner
from captionplan.models.layers.writer import WriterStepper
from captionplan.runtime import hardware
from captionplan.runtime.replay import Replay
from captionplan.settings import bounded
from captionplan.stages.likelihood import log_likelihood
from captionplan.stages.reward import Reward
from captionplan.stages.scored_by import CIDER, spell
from captionplan.stages.stage import Stage, StageSettings, Task
from captionplan.stages.validation import CaptionValidation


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
