"""The network of word plans: a writer that reads a plan, and the planner beside it."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.batch import Captions, Packing, Plans, Regions
from captionplan.data.vocabulary import BOS, PAD, UNK
from captionplan.models.captioner import Sizes
from captionplan.models.layers.transformer import Decoder, Dropout
from captionplan.models.search.sampling import sample
from captionplan.models.wordplan.library import Library
from captionplan.models.wordplan.planner import Evidence, Planner, best_plans
from captionplan.models.wordplan.settings import PickingSettings, WordPlanConfig
from captionplan.runtime.linear import Linear
from captionplan.vision.locator import Locator

# A Transformer decoder that reads a plan, is told at each word which step is waiting, and can copy it.
# Nothing here forbids a word. The writer obeys because every caption that it learnt from did.
# Shapes: R memory rows, N regions, M steps, S captions, C hypotheses a row, T words, D width, V vocabulary.

SAID, WAITING, LATER = range(3)


class Memory(NamedTuple):
    states: Tensor  # [R, 1 + M + N, D]
    mask: Tensor  # [R, 1 + M + N]
    plans: Tensor  # [R, M] ids from V on are typed words that the vocabulary lacks
    one_a_caption: bool = False  # or else a row is an image's


class PlanWriter(nn.Module):
    def __init__(self, config: WordPlanConfig, vocabulary: int) -> None:
        super().__init__()
        width, self.tuning = config.width, config.tuning
        self.ordered, self.vocabulary, self.scale = config.plan != "unordered", vocabulary, width**0.5
        self.output = Linear(width, vocabulary)  # whose rows are the words' embeddings too
        self.places = nn.Embedding(self.tuning.max_steps + 1, width)
        self.steps_left = nn.Embedding(self.tuning.max_steps + 1, width)
        self.next_step = Linear(width, width)
        self.decoder = Decoder(config.layer, config.decoder_layers)
        self.copy = Linear(width, 3)
        nn.init.normal_(self.output.weight, std=0.5 / self.scale)
        for table in (self.places, self.steps_left):
            nn.init.normal_(table.weight, std=0.5)

    def embed(self, words: Tensor) -> Tensor:
        return F.embedding(self._known(words), self.output.weight) * self.scale

    def remember(self, plans: Tensor, regions: Tensor | None = None, mask: Tensor | None = None) -> Memory:
        """`regions` [R, N, D] and their `mask` are left out for captions that have no photo."""
        plans = plans[:, : max(1, int((plans != PAD).sum(dim=1).max()))]
        steps = F.pad(plans, (1, 0), value=BOS)  # so that there is something to attend to with no plan
        places = torch.arange(steps.shape[1], device=plans.device).clamp(
            max=self.tuning.max_steps if self.ordered else 1
        )
        states, real = self.embed(steps) + self.places(places), steps != PAD
        if regions is not None and mask is not None:
            states, real = torch.cat([states, regions], dim=1), torch.cat([real, mask], dim=1)
        return Memory(states, real, plans)

    def forward(self, words: Tensor, row: Tensor, memory: Memory) -> Tensor:
        """Logits [real words, V] for `words` [S, T], where caption `i` reads row `row[i]` of the memory."""
        plans = memory.plans[row]
        history = [plans != PAD]
        for word in words.T[:-1]:
            history.append(self.after(word, plans, history[-1]))
        packing = Packing.of(words != PAD, row, len(memory.plans))
        tokens = packing.sequence, packing.position
        plans, unsaid = plans[packing.sequence], torch.stack(history, dim=1)[tokens]
        inputs = self.inputs(F.pad(words, (1, 0), value=BOS)[tokens], plans, unsaid)
        return self.logits(self.decoder(inputs, packing, memory.states, memory.mask), plans, unsaid)

    def waiting(self, unsaid: Tensor) -> Tensor:
        """[..., M] the steps that may come next."""
        return unsaid & (unsaid.cumsum(dim=-1) == 1) if self.ordered else unsaid

    def after(self, word: Tensor, plans: Tensor, unsaid: Tensor) -> Tensor:
        """[..., M] the steps that are still unsaid once `word` [...] is written."""
        return unsaid & ~(self.waiting(unsaid) & (plans == word[..., None]))

    def inputs(self, previous: Tensor, plans: Tensor, unsaid: Tensor) -> Tensor:
        waiting = self.waiting(unsaid)
        if self.ordered:
            wanted = self.embed((plans * waiting).sum(dim=-1))
        else:
            wanted = (self.embed(plans) * F.normalize(waiting.float(), dim=-1)[..., None]).sum(dim=-2)
        left = unsaid.sum(dim=-1).clamp(max=self.tuning.max_steps)
        return self.embed(previous) + self.next_step(wanted) + self.steps_left(left)

    def logits(self, hidden: Tensor, plans: Tensor, unsaid: Tensor) -> Tensor:
        """Each step's word gains a learnt amount, which depends on the step's state and not on the word."""
        waiting, known = self.waiting(unsaid), self._known(plans)
        state = torch.where(waiting, WAITING, torch.where(unsaid, LATER, SAID))
        counts = waiting | ((known != PAD) & (known != UNK))
        gains = self.tuning.copy_scale * self.copy(hidden).gather(-1, state) * counts
        logits = self.output(hidden)
        return logits.scatter_add_(-1, known, gains.to(logits.dtype))

    def _known(self, words: Tensor) -> Tensor:
        return words.masked_fill(words >= self.vocabulary, UNK)


class PlanStepper:
    """A typed word that the vocabulary lacks has a logit of its own, which is UNK's while its step waits."""

    def __init__(self, writer: PlanWriter, memory: Memory, max_words: int) -> None:
        self.writer, self.plans = writer, memory.plans[:, None]
        self.cache = writer.decoder.start(memory.states, memory.mask, max_words)
        self.unsaid = self.plans != PAD  # [R, C, M]
        self.rows, self.device = len(self.plans), self.plans.device
        self.width = max(writer.vocabulary, int(self.plans.max()) + 1)  # of the logits

    def step(self, words: Tensor) -> Tensor:
        writer, plans = self.writer, self.plans.expand(-1, words.shape[1], -1)
        self.unsaid = writer.after(words, plans, self.unsaid)
        hidden = writer.decoder.step(writer.inputs(words, plans, self.unsaid), self.cache)
        logits = writer.logits(hidden, plans, self.unsaid)
        if self.width == writer.vocabulary:
            return logits
        typed = torch.arange(writer.vocabulary, self.width, device=self.device)
        waits = ((plans * writer.waiting(self.unsaid))[..., None] == typed).any(dim=-2)
        return torch.cat([logits, torch.where(waits, logits[..., UNK, None], -torch.inf)], dim=-1)

    def keep(self, rows: Tensor, parents: Tensor) -> None:
        self.cache.keep(rows, parents)
        self.plans, self.unsaid = self.plans[rows], self.unsaid[rows[:, None], parents]


# An export has no captions to retrieve, so its writer drafts some, from plans of likely words.
# Shapes: B images, K drafts, L likely words, M steps, T words, N regions, D width, W plan words.

DRAFTS_A_SEARCH = 800


@torch.no_grad()
def drafts(
    writer: PlanWriter,
    library: Library,
    probabilities: Tensor,
    count: int,
    max_words: int,
    photos: tuple[Tensor, Tensor] | tuple[()] = (),
) -> Tensor:
    """[B, K, T] for `probabilities` [B, W]. `photos` are the regions [B, N, D] and their mask.

    Every image has the same random draws, so that its captions do not depend on its batch.
    """
    tuning = library.tuning
    draws = torch.rand(count, 1 + tuning.draft_steps + max_words, generator=torch.Generator().manual_seed(0))
    for_plans, for_words = draws.to(probabilities.device).split([1 + tuning.draft_steps, max_words], dim=1)
    found = []
    images = torch.arange(len(probabilities), device=probabilities.device)
    for own in images.split(max(1, DRAFTS_A_SEARCH // count)):
        plans = torch.cat([_plans(library, probabilities[image], for_plans) for image in own])
        memory = writer.remember(plans, *(part[own.repeat_interleave(count)] for part in photos))
        stepper = PlanStepper(writer, memory, max_words)
        words = sample(stepper, for_words.repeat(len(own), 1)[:, None], tuning.draft_temperature)[:, 0]
        found.append(F.pad(words, (0, max_words + 1 - words.shape[1]), value=PAD))
    return torch.cat(found).unflatten(0, (-1, count))


def _plans(library: Library, probabilities: Tensor, draws: Tensor) -> Tensor:
    """[K, M] likely words that go together, in their usual order. `draws` [K, 1 + M] are uniform."""
    tuning = library.tuning
    likely, columns = probabilities.float().topk(min(tuning.draft_words, len(probabilities)))
    index = library.index
    assert index.order is not None
    company, order = (table[columns][:, columns] for table in (index.company, index.order))
    # Two names for one thing are both likely, and seldom in one caption.
    fit = company / likely.clamp(min=1e-6)
    fit = fit.maximum(fit.T).clamp(max=1).sqrt()
    lengths = (
        (
            likely.sum()
            * (tuning.shortest_draft + (tuning.longest_draft - tuning.shortest_draft) * draws[:, 0])
        )
        .round()
        .clamp(min=1)
    )
    chances, chosen, real = likely.expand(len(draws), -1), [], []
    for step in range(tuning.draft_steps):
        totals = chances.cumsum(dim=1)
        word = (totals <= draws[:, step + 1, None] * totals[:, -1:]).sum(dim=1).clamp(max=len(likely) - 1)
        chosen.append(word)
        real.append((step < lengths) & (totals[:, -1] > 0))
        chances = chances * fit[word]
    steps, kept = torch.stack(chosen, dim=1), torch.stack(real, dim=1)
    earlier = (order[steps[:, :, None], steps[:, None]] * kept[:, :, None]).sum(dim=1)
    places = earlier.masked_fill(~kept, torch.inf).argsort(dim=1, stable=True)
    return library.words[columns[steps]].masked_fill(~kept, PAD).gather(1, places)


# The planner and the writer as one captioner. With `plan: none` it is a Transformer that is given no steps.
# Shapes: B images, R plans, N regions, M steps, F feature width, D width.


class WordPlan(nn.Module):
    Config = WordPlanConfig
    stages = ("text", "planner", "captioner", "scst", "locator")

    mean: Tensor  # [F] of the regions. The planner reads them as stored, so they are standardised here
    spread: Tensor

    def __init__(self, config: WordPlanConfig, sizes: Sizes) -> None:
        super().__init__()
        self.config, self.tuning, self.picking = config, config.tuning, PickingSettings()
        self.max_words = 20  # of a draft. Like `picking`, it is set from the recipe
        self.has_plan = config.plan != "none"
        self.writer = PlanWriter(config, sizes.vocabulary)
        self.planner = Planner(config.tuning, sizes.vocabulary)
        self.projection = nn.Sequential(
            Dropout(config.feature_dropout), Linear(sizes.features, config.width), nn.LayerNorm(config.width)
        )
        self.register_buffer("mean", torch.zeros(sizes.features))
        self.register_buffer("spread", torch.ones(sizes.features))
        self.locator: Locator | None = None  # which its stage makes, to fit the names that have boxes

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        if f"{prefix}locator.vectors" in state and self.locator is None:
            self.locator = Locator.like(state, f"{prefix}locator.").to(self.mean.device).train(self.training)
        super()._load_from_state_dict(state, prefix, *args)

    def see(self, regions: Regions) -> Tensor:
        """[B, N, D]"""
        return self.projection((regions.features - self.mean) / self.spread)

    def remember(self, regions: Regions, plans: Tensor, image: Tensor) -> Memory:
        """A row for each of `plans` [R, M], with the regions of its `image` [R]."""
        return self.writer.remember(plans, self.see(regions)[image], regions.mask[image])

    @torch.no_grad()
    def evidence(self, regions: Regions, own: Tensor | None = None) -> Evidence:
        """For training photos, `own` [B, E, T] are their references, which are then kept out of it."""
        return self.evidence_for(self.planner(regions, leave_out=own is not None).sigmoid(), regions, own)

    def evidence_for(self, likely: Tensor, regions: Regions, own: Tensor | None = None) -> Evidence:
        """From the plan words' probabilities [B, W]."""
        library, count = self.planner.library, self.picking.retrieved
        if not library.statistics.present:
            return Evidence(library.by_word(likely), library.retrieve(likely, count, own))
        photos = self.see(regions), regions.mask
        found = drafts(self.writer, library, likely, count, self.max_words, photos)
        retrieved = library.weighted(found, likely.new_zeros(found.shape[:2]), likely, own)
        return Evidence(library.by_word(likely), retrieved)

    def no_plans(self, count: int) -> Tensor:
        return torch.full((count, 1), PAD, device=self.mean.device)

    def encode(self, regions: Regions, plans: Plans | None = None) -> Memory:
        """Unless it is given plans of words, each image gets the planner's best."""
        if plans is not None and plans.words is not None:
            return self.remember(regions, plans.words, plans.image)._replace(one_a_caption=True)
        own = self.no_plans(len(regions.mask))
        if self.has_plan:
            evidence = self.evidence(regions)
            own = best_plans(evidence, 1, self.picking.min_probability, self.tuning)[:, 0]
        return self.writer.remember(own, self.see(regions), regions.mask)

    def word_logits(self, memory: Memory, captions: Captions) -> Tensor:
        own = torch.arange(len(captions.words), device=captions.words.device)
        return self.writer(captions.words, own if memory.one_a_caption else captions.image, memory)

    def stepper(self, memory: Memory, max_words: int) -> PlanStepper:
        return PlanStepper(self.writer, memory, max_words)
