"""Cross-entropy on the references, for any captioner (HS-PLAN Eq 18)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from captionplan.data.batch import Batch, Captions, Layout
from captionplan.data.vocabulary import PAD
from captionplan.models.captioner import Captioner
from captionplan.models.search.sampling import draw
from captionplan.models.search.stepper import Stepper, first_step, word_log_probs
from captionplan.models.stages.scored_by import spell
from captionplan.models.stages.stage import Stage, StageSettings, Task
from captionplan.models.stages.validation import CaptionValidation
from captionplan.runtime.settings import bounded

# The log-likelihood of words, with a gradient that takes one pass over the [words, V] table and not four.


class _Likelihood(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, words: Tensor, smoothing: float, normalise: Callable[[Tensor], Tensor]
    ) -> Tensor:
        log_probs = normalise(logits)
        chosen = log_probs.gather(1, words[:, None])[:, 0]
        ctx.log_probs, ctx.words, ctx.smoothing = log_probs, words, smoothing
        return chosen.lerp(log_probs.mean(dim=1), smoothing) if smoothing else chosen

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        table, gradient = ctx.log_probs.exp_(), gradient[:, None]
        del ctx.log_probs  # it is used up, so a second backward pass fails and does not mislead
        if ctx.smoothing:
            table -= ctx.smoothing / table.shape[1]
        table *= -gradient
        return table.scatter_add_(1, ctx.words[:, None], gradient * (1 - ctx.smoothing)), None, None, None


def log_likelihood(
    logits: Tensor,
    words: Tensor,
    smoothing: float = 0,
    normalise: Callable[[Tensor], Tensor] = lambda logits: logits.log_softmax(-1, torch.float32),
) -> Tensor:
    """[words], the negative of `F.cross_entropy`. `normalise` is a log-softmax, which may rule words out."""
    return _Likelihood.apply(logits, words, smoothing, normalise)


# Scheduled sampling (Bengio et al. 2015): a captioner reads some words of its own in place of a reference's.
# They are drawn step by step with no gradient, each given the mixed words before it. One teacher-forced pass
# then reads them, so it works for any captioner.
# Shapes: S captions, T words, R rows of the stepper, C captions a row.


@torch.no_grad()
def with_own_words(stepper: Stepper, captions: Captions, own: Tensor, draws: Tensor) -> Captions:
    """A word is replaced where `own` [S, T] is set, by the one that `draws` [S, T] in [0, 1) picks."""
    words, rows = captions.words.clone(), torch.arange(stepper.rows, device=stepper.device)
    # A model that plans has a row for each caption, and any other has one for each image.
    layout = Layout.grouping(rows if stepper.rows == len(words) else captions.image, stepper.rows)
    log_probs = first_step(stepper).expand(-1, layout.width, -1)
    stepper.keep(rows, rows.new_zeros(layout.rows, layout.width))
    for t in range(words.shape[1] - 1):
        if t > 0:
            log_probs = word_log_probs(stepper.step(layout.spread(words[:, t - 1, None])[..., 0]))
        drawn = draw(layout.pack(log_probs).exp(), draws[:, t, None])
        words[:, t] = drawn.where(own[:, t] & (words[:, t] != PAD), words[:, t])
    return captions.reworded(words)


# Stage 2: cross-entropy on the references, for any captioner (HS-PLAN Eq 18).


@dataclass(frozen=True)
class CaptionerSettings(StageSettings):
    label_smoothing: float = bounded(0.0, 0, 1)
    best_by: str = "loss"  # or a metric, or a weighted sum
    scheduled_sampling: float = bounded(0.0, 0, 1)  # the share of inputs that are its own, in the last epoch

    def __post_init__(self) -> None:
        spell(self, "captioner.best_by", "loss")


def caption_loss(
    model: Captioner, memory: Any, batch: Batch, label_smoothing: float = 0.0, inputs: Captions | None = None
) -> Tensor:
    """Summed over words, then averaged over captions. The model reads `inputs` in place of the references."""
    inputs = inputs or batch.captions
    if hasattr(model, "penalised_logits"):
        logits, penalty = model.penalised_logits(memory, inputs)
    else:
        logits, penalty = model.word_logits(memory, inputs), 0
    total = penalty - log_likelihood(logits, batch.captions.targets(), label_smoothing).sum()
    return batch.share.mean(total, batch.share.captions)


class CaptionerStage(Stage[CaptionerSettings]):
    model: Captioner
    Settings = CaptionerSettings
    seed_offset = 1
    skips_weights = False

    def __init__(self, model: nn.Module, settings: CaptionerSettings, task: Task) -> None:
        super().__init__(model, settings, task)
        if settings.best_by == "loss":
            self.validation = CaptionValidation(task)
            self.monitor = "val/caption_loss"
        else:
            self.validation = CaptionValidation(task, settings.best_by)
            self.monitor, self.higher_is_better = self.validation.monitor, self.validation.higher_is_better

    @classmethod
    def searches(cls, settings: CaptionerSettings) -> bool:
        return settings.best_by != "loss"

    @classmethod
    def scored_by(cls, settings: CaptionerSettings) -> dict[str, str]:
        return {} if settings.best_by == "loss" else {"val": settings.best_by}

    def loss(self, batch: Batch) -> Tensor:
        model = self.model
        smoothing = self.settings.label_smoothing if self.training else 0.0
        memory = model.encode(batch.regions, batch.plans)
        return caption_loss(model, memory, batch, smoothing, self._inputs(memory, batch))

    def _inputs(self, memory: Any, batch: Batch) -> Captions:
        """The share of its own words rises evenly, from none in the first epoch."""
        rate = self.settings.scheduled_sampling * self.current_epoch / max(self.settings.epochs - 1, 1)
        if not (rate and self.training):
            return batch.captions
        # Drawn for the whole batch, so that a caption gets the same words on whichever rank it is.
        share, words = batch.share, batch.captions.words
        draws = torch.rand(share.captions, self.task.max_words, 2, generator=self.generator)
        draws = draws[share.first_caption :][: len(words)].to(self.device, non_blocking=True)
        stepper = self.model.stepper(memory, words.shape[1])
        inputs = with_own_words(stepper, batch.captions, draws[..., 0] < rate, draws[..., 1])
        torch.clear_autocast_cache()  # the decoder's weights were cast without their gradients
        return inputs

    def validate(self, batch: Batch) -> None:
        self.log_mean("caption_loss", self.loss(batch), batch.share.captions)
        self.validation.update(self.model, batch)

    def scores(self) -> dict[str, float]:
        return self.validation.finish()
