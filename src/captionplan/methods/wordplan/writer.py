"""A Transformer decoder that reads a plan, is told at each word which step is waiting, and can copy it.

Nothing here forbids a word. The writer obeys because every caption that it learnt from did.
Shapes: R memory rows, N regions, M steps, S captions, C hypotheses a row, T words, D width, V vocabulary.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.packing import Packing
from captionplan.data.vocabulary import BOS, PAD, UNK
from captionplan.methods.wordplan.settings import WordPlanConfig
from captionplan.models.layers.decoder import Decoder
from captionplan.runtime.linear import Linear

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
        return logits.scatter_add(-1, known, gains.to(logits.dtype))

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
