"""The four stages of word plans: text, planner, captioner and SCST."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from captionplan.data.batch import Batch, Captions, Share, padded
from captionplan.data.batching import Deal, Examples
from captionplan.data.dataset import Dataset
from captionplan.data.ragged import Ragged
from captionplan.data.vocabulary import PAD
from captionplan.models.stages.captioner import CaptionerSettings, CaptionerStage, log_likelihood
from captionplan.models.stages.scst import SCSTStage
from captionplan.models.stages.stage import Stage, StageSettings, Task
from captionplan.models.wordplan.bank import load_bank
from captionplan.models.wordplan.fitting import fit_planner, nouns_of, word_shares
from captionplan.models.wordplan.network import Memory, WordPlan
from captionplan.models.wordplan.planner import best_plans
from captionplan.models.wordplan.slots import DRAWS, Slots
from captionplan.models.wordplan.words import (
    content_words,
    encoded,
    function_words,
    read_corpus,
    training_plans,
)
from captionplan.runtime.errors import InputError
from captionplan.runtime.settings import bounded

# What the method's stages share: seeds that runs can have in common, and the writer's loss.


@dataclass(frozen=True)
class SharedSettings(StageSettings):
    seed: int | None = None  # in place of the recipe's, so that a study's seeds can share this stage

    def __post_init__(self) -> None:
        if self.seed is not None and not (0 <= self.seed < 2**32 and self.fraction == 1):
            raise InputError("A stage's own seed must be from 0 to 4294967295, and needs a fraction of 1.")


def shared_inputs(dataset: Dataset, settings: SharedSettings) -> dict[str, Any]:
    text = {"text_fingerprint": dataset.text.fingerprint} if dataset.text else {}
    return text | ({} if settings.seed is None else {"seed": settings.seed})


def slots_for(network: WordPlan, words: Sequence[str], nouns: Tensor) -> Slots | None:
    naming = network.config.naming
    return Slots(words, nouns, load_bank(naming.bank), naming) if network.config.names_things else None


def writing_loss(
    network: WordPlan,
    words: Tensor,
    content: Tensor,
    slots: Slots | None,
    draws: Tensor,
    photos: tuple[Tensor, Tensor] | tuple[()] = (),
    label_smoothing: float = 0,
) -> Tensor:
    """Summed over `words` [S, T], each caption of which is given a part of its own plan.

    `photos` are each caption's regions [S, N, D] and their mask.
    """
    plans = network.no_plans(len(words))
    if network.has_plan:
        words, plans = training_plans(words, content, draws.to(words.device), network.tuning, slots)
    rows = torch.arange(len(words), device=words.device)
    logits = network.writer(words, rows, network.writer.remember(plans, *photos))
    return -log_likelihood(logits, words[words != PAD], label_smoothing).sum()


# Stage 1: the writer learns to turn plans into sentences, from captions alone.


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
        self.slots = slots_for(self.model, vocabulary.words, nouns_of(corpus, task.dataset))

    @classmethod
    def inputs(cls, dataset: Dataset, settings: TextSettings) -> dict[str, Any]:
        return super().inputs(dataset, settings) | shared_inputs(dataset, settings)

    def on_train_epoch_start(self) -> None:
        self.train().model.eval()  # a pass or two over the text is too little to need dropout

    def loss(self, batch: Batch | TextBatch) -> Tensor:
        words, share = batch.captions.words, batch.share
        draws = torch.rand(
            share.captions, self.task.max_words + 2 + DRAWS * bool(self.slots), generator=self.generator
        )
        own = draws[share.first_caption :][: len(words)]
        return share.mean(writing_loss(self.model, words, self.content, self.slots, own), share.captions)

    def validate(self, batch: Batch) -> None:
        self.log_mean("caption_loss", self.loss(batch), batch.share.captions)


# Stage 2: the planner's library and probe are fitted in closed form, and it learns to weigh its cues.

TOP = 5


class PlannerStage(Stage[SharedSettings]):
    model: WordPlan
    Settings = SharedSettings
    trains = ("planner",)
    writes = False
    monitor = "val/word_loss"

    named: Tensor

    def __init__(self, model: nn.Module, settings: SharedSettings, task: Task) -> None:
        super().__init__(model, settings, task)
        # A word that no training photo has would teach only that such words are never there.
        self.register_buffer("named", fit_planner(self.model.cpu(), task), persistent=False)

    @classmethod
    def inputs(cls, dataset: Dataset, settings: SharedSettings) -> dict[str, Any]:
        return super().inputs(dataset, settings) | shared_inputs(dataset, settings)

    def loss(self, batch: Batch) -> Tensor:
        planner, share = self.model.planner, batch.share
        draws = torch.rand(share.images, len(self.named), generator=self.generator)
        hidden = (
            draws[share.first_image :][: len(batch.images)].to(self.device) < self.model.tuning.probe_hidden
        )
        logits = planner(batch.regions, leave_out=True, hidden=hidden if planner.tower.present else None)
        shares = word_shares(planner.library, batch.captions, len(logits))
        total = F.binary_cross_entropy_with_logits(logits, shares, self.named.float(), reduction="sum")
        return share.mean(total, share.images)

    def validate(self, batch: Batch) -> None:
        planner = self.model.planner
        logits = planner(batch.regions)
        shares = word_shares(planner.library, batch.captions, len(logits))
        total = F.binary_cross_entropy_with_logits(logits, shares, reduction="sum")
        self.log_share("word_loss", total, len(logits))
        right = shares.gather(1, logits.topk(min(TOP, logits.shape[1])).indices) > 0
        self.log_share("top_words_named", right.sum(), right.numel())


# Stage 3: the writer learns to fill a plan's gaps from the photo, and keeps reading some text.


@dataclass(frozen=True)
class MixedSettings(CaptionerSettings):
    text_captions: int = bounded(2, 0, 100)  # from the library, for each image of a batch

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scheduled_sampling:
            raise InputError("Word plans have no scheduled sampling, which would drop a plan's words.")


class MixedCaptionerStage(CaptionerStage):
    model: WordPlan
    Settings = MixedSettings
    settings: MixedSettings

    def __init__(self, model: nn.Module, settings: MixedSettings, task: Task) -> None:
        super().__init__(model, settings, task)
        self.slots = slots_for(self.model, task.dataset.vocabulary.words, self.model.planner.library.things)

    def loss(self, batch: Batch) -> Tensor:
        network, share, (words, image) = self.model, batch.share, batch.captions
        library, width = network.planner.library, self.task.max_words + 1
        regions, mask = network.see(batch.regions)[image], batch.regions.mask[image]
        # Drawn for the whole batch, so that a caption gets the same plan on whichever rank it is.
        count = width + 1 + DRAWS * bool(self.slots)
        draws = torch.rand(share.captions, count, generator=self.generator)
        draws = draws[share.first_caption :][: len(words)]

        if self.training and (each := self.settings.text_captions):
            own = slice(each * share.first_image, each * (share.first_image + len(batch.images)))
            numbers = torch.randint(library.size, (each * share.images,), generator=self.generator)[own]
            draws = torch.cat([draws, torch.rand(each * share.images, count, generator=self.generator)[own]])
            text = library.captions(numbers.to(self.device))[:, :width]
            longest = max(words.shape[1], text.shape[1])
            words = torch.cat(
                [F.pad(part, (0, longest - part.shape[1]), value=PAD) for part in (words, text)]
            )
            regions = F.pad(regions, (0, 0, 0, 0, 0, len(text)))
            mask = F.pad(mask, (0, 0, 0, len(text)), value=False)

        smoothing = self.settings.label_smoothing if self.training else 0.0
        total = writing_loss(network, words, library.content, self.slots, draws, (regions, mask), smoothing)
        return share.mean(total, share.captions)


# Stage 4: SCST, on plans that were made without the photo's own captions, as a new photo's are.


class PlannedSCSTStage(SCSTStage):
    model: WordPlan

    def memory(self, batch: Batch) -> Memory:
        network, share, (words, image) = self.model, batch.share, batch.captions
        if not network.has_plan:
            return network.encode(batch.regions)
        references = pad_sequence(list(words.split(image.bincount().tolist())), True, PAD)
        evidence = network.evidence(batch.regions, references)
        plans = best_plans(
            evidence, network.tuning.scst_plans, network.picking.min_probability, network.tuning
        )
        chosen = torch.randint(plans.shape[1], (share.images,), generator=self.generator)
        chosen = chosen[share.first_image :][: len(plans)].to(self.device)
        images = torch.arange(len(plans), device=self.device)
        return network.remember(batch.regions, plans[images, chosen], images)
