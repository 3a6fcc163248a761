"""The captions that a model learnt from, and retrieval among them by a photo's word probabilities.

Shapes: B images, C captions in the library, K retrieved, T words, V vocabulary, W plan words.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.ragged import Ragged
from captionplan.data.vocabulary import EOS, PAD
from captionplan.metrics.cider import Rarity
from captionplan.metrics.ngrams import NO_CODE, ORDERS, code_grid, ngrams
from captionplan.models.wordplan.settings import Tuning
from captionplan.models.wordplan.words import first_uses, kept_words

# A module whose buffers take their sizes from the data that it is fitted to.


class Fitted(nn.Module):
    """It is built with empty buffers, which `load_state_dict` resizes."""

    def __init__(self, tuning: Tuning) -> None:
        super().__init__()
        self.tuning = tuning

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        for name, own in self.named_buffers(recurse=False):
            if (stored := state.get(prefix + name)) is not None:
                setattr(self, name, own.new_empty(stored.shape))
        self.forget()
        super()._load_from_state_dict(state, prefix, *args)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Every move to another device goes through here."""
        self.forget()
        return super()._apply(fn, recurse)

    def store(self, **buffers: Tensor) -> None:
        for name, value in buffers.items():
            setattr(self, name, value.to(self.get_buffer(name)).contiguous())
        self.forget()

    def forget(self) -> None:
        """Drop whatever was worked out from the buffers."""


# What an export keeps of the library: counts of words, and of the pairs that several captions have.
# Shapes: C captions, T words, N rows of a table, V vocabulary, W plan words.

MIN_CAPTIONS = 3  # different ones that have a pair, or rare pairs could be joined up into their caption
CAPTIONS_A_PASS = 20_000


class Statistics(Fitted):
    captions: Tensor  # [1] how many were counted, or empty
    words: Tensor  # [V, 4] each word's uses, endings, uses as a step, and the sum of those steps' places
    steps: Tensor  # [N, 3] a step, a later one, and their count
    neighbours: Tensor  # [N, 3] a word, the next one, and their count
    endings: Tensor  # [N, 3] the last two words, and their count

    def __init__(self, tuning: Tuning) -> None:
        super().__init__(tuning)
        for name in ("captions", "words", "steps", "neighbours", "endings"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.int32))

    @property
    def present(self) -> bool:
        return len(self.captions) > 0

    def add(self, captions: Tensor, is_step: Tensor, repeats: int = 1) -> None:
        """Count `captions` [C, T] too. `is_step` [V] is True for the plan words."""
        different, times = map(torch.from_numpy, np.unique(captions.numpy(), axis=0, return_counts=True))
        different, times, size = different.long(), times * repeats, len(is_step)
        parts = different.split(CAPTIONS_A_PASS)
        plans = torch.cat(
            [kept_words(own, is_step[own] & first_uses(own), self.tuning.max_steps) for own in parts]
        )
        first, later = torch.triu_indices(plans.shape[1], plans.shape[1], 1)
        padded = F.pad(different, (2, 0), value=PAD)
        end = (padded == EOS).byte().argmax(dim=1, keepdim=True).clamp(min=2)
        ended = (padded == EOS).any(dim=1, keepdim=True)
        before, last = (padded.gather(1, end - back) * ended for back in (2, 1))

        def totals(words: Tensor, each: Tensor | int = 1) -> Tensor:
            amounts = (times[:, None] * each * (words != PAD)).flatten()
            return amounts.new_zeros(size).index_add_(0, words.flatten(), amounts)

        places = torch.arange(plans.shape[1])
        words = torch.stack([totals(different), totals(last), totals(plans), totals(plans, places)], dim=1)
        words[: len(self.words)] += self.words.view(-1, 4)
        self.store(
            captions=(self.captions.sum() + times.sum())[None],
            words=words,
            steps=_with_pairs(self.steps, plans[:, first], plans[:, later], times, size),
            neighbours=_with_pairs(self.neighbours, different[:, :-1], different[:, 1:], times, size),
            endings=_with_pairs(self.endings, before, last, times, size),
        )

    def of_words(self, size: int) -> Tensor:
        """[4, V] `words`, for a vocabulary that may have grown."""
        return F.pad(self.words, (0, 0, 0, size - len(self.words))).T.float()

    def of_steps(self, columns: Tensor, words: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Frequency [W], company [W, W], and the chance [W, W] that one step comes before another."""
        counts, places = self.of_words(len(columns))[2:, words]
        counts, (first, later, times) = counts.clamp(min=1), self.steps.long().T
        before = counts.new_zeros(len(words) + 1, len(words) + 1)
        before[columns[first], columns[later]] = times.float()
        before, frequency, place = before[:-1, :-1], counts / (self.captions + 1), places / counts
        together = before + before.T
        by_chance = (counts[:, None] * frequency).clamp(max=MIN_CAPTIONS - 1)  # for a pair that was left out
        company = (together.where(together > 0, by_chance) / counts[:, None]).fill_diagonal_(0)
        return frequency, company, (before + (place - place[:, None]).sigmoid()) / (together + 1)

    def rarity(self, sentences: Ragged) -> np.ndarray:
        """The idf of each of `ngrams(sentences)`, as if a word depended only on the one before it."""
        uses, pairs, counts = self._chain
        words = sentences.values.astype(np.int64).clip(max=len(uses) - 1)
        codes = words[:-1] * len(uses) + words[1:]
        at = np.searchsorted(pairs, codes)
        follows = np.pad(counts[at] * (pairs[at] == codes) / uses[words[:-1]], (0, ORDERS))
        chances = [follows[order : order + len(words)] for order in range(ORDERS - 1)]
        rates = np.cumprod([uses[words] / int(self.captions), *chances], axis=0)
        shares = -np.expm1(-self.tuning.unlike_references * rates[code_grid(sentences) != NO_CODE])
        return -np.log(shares.clip(min=self.tuning.rarest))

    @cached_property
    def _chain(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The last word stands for any that is new, and the last pair ends every search."""
        uses = np.append(self.words[:, 0].cpu().numpy(), 1).clip(min=1)
        word, after, counts = self.neighbours.cpu().long().numpy().T
        return uses, np.append(word * len(uses) + after, len(uses) ** 2), np.append(counts, 0)

    def forget(self) -> None:
        vars(self).pop("_chain", None)


def _with_pairs(table: Tensor, first: Tensor, second: Tensor, times: Tensor, size: int) -> Tensor:
    """`table` in order, with the pairs of `first` and `second` [C, ...] that enough captions have."""
    codes = (first * size + second).masked_fill((first <= EOS) | (second <= EOS), 0).sort(dim=1).values
    once = codes != F.pad(codes, (1, 0))[:, :-1]
    old = table.view(-1, 3).long()
    codes, which = torch.cat([old[:, 0] * size + old[:, 1], codes[once]]).unique(return_inverse=True)
    amounts = torch.cat([old[:, 2], times[:, None].expand_as(once)[once]])
    counts = torch.zeros_like(codes).index_add_(0, which, amounts)
    kept = which.bincount(minlength=len(codes)) >= MIN_CAPTIONS
    kept[which[: len(old)]] = True
    return torch.stack([codes // size, codes % size, counts], dim=1)[kept]


class Retrieved(NamedTuple):
    captions: Tensor  # [B, K, T] nearest first
    weights: Tensor  # [B, K] which sum to 1


class _Index(NamedTuple):
    columns: Tensor  # [V] each word's place among the plan words, or W
    bags: Tensor  # every caption's columns, end to end
    starts: Tensor  # [C] in `bags`
    norms: Tensor  # [C]
    frequency: Tensor  # [W] the share of captions that have each word
    company: Tensor  # [W, W] the share of the captions with one word that have another
    order: Tensor | None = None  # [W, W] in an export, the chance that one word comes before another


class Library(Fitted):
    """An export's has `statistics` in place of captions. Any that it gains are only for rehearsal."""

    tokens: Tensor
    offsets: Tensor  # [C + 1] in `tokens`
    content: Tensor  # [V] True for a word that can be a step
    things: Tensor  # [V] True for one that can have a place
    words: Tensor  # [W] the ids of the plan words
    source: Tensor  # the bytes of the fingerprint of its dataset, if it has only one

    def __init__(self, tuning: Tuning, vocabulary: int = 0) -> None:
        super().__init__(tuning)
        self.register_buffer("source", torch.zeros(0, dtype=torch.uint8))
        for name in ("tokens", "offsets"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.int32))
        for name in ("content", "things"):
            self.register_buffer(name, torch.zeros(vocabulary, dtype=torch.bool))
        self.register_buffer("words", torch.zeros(0, dtype=torch.long))
        self.statistics = Statistics(tuning)
        self._indexes: dict[torch.device, _Index] = {}

    def forget(self) -> None:
        self._indexes = {}
        for name in ("_rarity", "_endings"):
            vars(self).pop(name, None)

    @property
    def size(self) -> int:
        return max(len(self.offsets) - 1, 0)

    @property
    def uses(self) -> Tensor:
        """[V] of each word."""
        if self.statistics.present:
            return self.statistics.of_words(len(self.content))[0]
        return self.tokens.bincount(minlength=len(self.content))

    def count(self, other: "Library", repeats: int = 1) -> None:
        """Add the captions of a library to `statistics`."""
        parts = [other.captions(own).int() for own in torch.arange(other.size).split(CAPTIONS_A_PASS)]
        width = max(part.shape[1] for part in parts)
        captions = torch.cat([F.pad(part, (0, width - part.shape[1]), value=PAD) for part in parts])
        self.statistics.add(captions, torch.isin(torch.arange(len(self.content)), self.words), repeats)
        self.forget()

    def summarise(self) -> None:
        """Give up the captions for their statistics."""
        if not self.statistics.present:
            self.count(self)
        self.store(tokens=torch.zeros(0), offsets=torch.zeros(0), source=torch.zeros(0))

    def captions(self, numbers: Tensor) -> Tensor:
        """[..., T] padded with PAD."""
        starts, ends = self.offsets[numbers][..., None], self.offsets[numbers + 1][..., None]
        places = starts + torch.arange(int((ends - starts).max()), device=starts.device)
        return self.tokens[places.minimum(ends - 1)].long().masked_fill(places >= ends, PAD)

    def columns(self, captions: Tensor) -> Tensor:
        """[..., T] each word's place among the plan words, and W for a repeat or any other word."""
        return self.index.columns[captions].masked_fill(~first_uses(captions), len(self.words))

    def by_word(self, values: Tensor) -> Tensor:
        """[B, W] to [B, V], with 0 for the words that are not plan words."""
        return F.pad(values, (0, 1))[:, self.index.columns]

    def retrieve(self, probabilities: Tensor, count: int, excluded: Tensor | None = None) -> Retrieved:
        """The captions whose tf-idf bags of words are nearest to `probabilities` [B, W].

        Any that equals one of an image's `excluded` [B, E, T] has no weight.
        """
        index = self.index
        queries = probabilities**self.tuning.flattening * index.frequency.log() ** 2
        # For one photo, `contiguous()` would keep strides that send this down a path 20 times as slow.
        by_word = queries.T.clone(memory_format=torch.contiguous_format)
        scores = F.embedding_bag(index.bags, by_word, index.starts, mode="sum")
        scores, numbers = (scores.T.contiguous() / index.norms).topk(min(count, self.size))
        captions = self.captions(numbers)
        logits = scores / scores[:, :1].clamp(min=1e-9) / self.tuning.retrieval_temperature
        return self.weighted(captions, logits, probabilities, excluded)

    def weighted(
        self, captions: Tensor, logits: Tensor, probabilities: Tensor, excluded: Tensor | None = None
    ) -> Retrieved:
        """`captions` [B, K, T] as stand-ins for references, starting from `logits` [B, K]."""
        if excluded is not None:
            excluded = F.pad(excluded, (0, captions.shape[2] - excluded.shape[2]), value=PAD)
            is_excluded = (captions[:, :, None] == excluded[:, None]).all(dim=3).any(dim=2)
            logits = logits.masked_fill(is_excluded, -1e4)
        return Retrieved(captions, _raked(logits, self.columns(captions), probabilities, self.tuning))

    def breaks_off(self, captions: Tensor) -> Tensor:
        """[...] True where `captions` [..., T] end as none here does, on a word that seldom ends one."""
        pairs, seldom = self._endings
        last = ((captions > EOS).sum(dim=-1, keepdim=True) - 1).clamp(min=0)
        word, before = (captions.gather(-1, place)[..., 0] for place in (last, (last - 1).clamp(min=0)))
        return seldom[word] & ~torch.isin(before * len(seldom) + word, pairs)

    @cached_property
    def _endings(self) -> tuple[Tensor, Tensor]:
        if self.statistics.present:
            uses, last = self.statistics.of_words(len(self.content))[:2]
            before, word, _ = self.statistics.endings.long().T
            return before * len(uses) + word, last < self.tuning.seldom * uses
        size, ends = len(self.content), (self.tokens == EOS).nonzero()[:, 0]
        word, before = self.tokens[ends - 1].long(), self.tokens[ends - 2].long()
        seldom = word.bincount(minlength=size) < self.tuning.seldom * self.tokens.bincount(minlength=size)
        return (before * size + word).unique(), seldom

    def rarity(self, sentences: Ragged) -> np.ndarray:
        """The idf of each of `ngrams(sentences)`."""
        if self.statistics.present:
            return self.statistics.rarity(sentences)
        return self._rarity.of(ngrams(sentences).code)

    @cached_property
    def _rarity(self) -> Rarity:
        size = min(self.tuning.captions_a_document, self.size)
        documents = min(self.tuning.documents, self.size // size)
        captions = Ragged(self.tokens.cpu().numpy(), self.offsets.cpu().long().numpy())
        return Rarity(captions.take(np.arange(documents * size)), np.full(documents, size))

    @property
    def index(self) -> _Index:
        if (device := self.tokens.device) not in self._indexes:
            self._indexes[device] = self._make_index(device)
        return self._indexes[device]

    def _make_index(self, device: torch.device) -> _Index:
        count = len(self.words)
        columns = torch.full((len(self.content),), count, device=device)
        columns[self.words] = torch.arange(count, device=device)
        if self.statistics.present:
            none = columns[:0]
            return _Index(columns, none, none, none, *self.statistics.of_steps(columns, self.words))
        pairs = torch.zeros((count + 1) ** 2, dtype=torch.long, device=device)
        bags, lengths, others = [], [], []
        for numbers in torch.arange(self.size, device=device).split(CAPTIONS_A_PASS):
            captions = self.captions(numbers)
            own = columns[captions]
            scored = (own < count) & first_uses(captions)
            bags.append(own[scored])
            lengths.append(scored.sum(dim=1))
            others.append(((own == count) & self.content[captions]).sum(dim=1))
            short = kept_words(own + 1, scored, self.tuning.max_steps)  # counted from 1, since PAD is 0
            pairs += (
                (short[:, :, None] * (count + 1) + short[:, None]).flatten().bincount(minlength=len(pairs))
            )

        together = pairs.view(count + 1, count + 1)[1:, 1:].float()
        company = (together / together.diag()[:, None].clamp(min=1)).fill_diagonal_(0)
        values, sizes = torch.cat(bags), torch.cat(lengths)
        starts = sizes.cumsum(0) - sizes
        frequency = values.bincount(minlength=count).clamp(min=1) / (self.size + 1)
        squares = frequency.log() ** 2
        norms = F.embedding_bag(values, squares[:, None], starts, mode="sum")[:, 0]
        norms += torch.cat(others) * squares.max()  # a word that is too rare to be scored counts against it
        # Captions with the same words would otherwise be ordered by rounding, which varies with the batch.
        tie_breaks = 1 + 1e-3 * torch.rand(self.size, generator=torch.Generator().manual_seed(0)).to(device)
        norms = norms.clamp(min=1) ** self.tuning.length_power * tie_breaks
        return _Index(columns, values, starts, norms, frequency, company)


def _raked(logits: Tensor, columns: Tensor, probabilities: Tensor, tuning: Tuning) -> Tensor:
    """Weights [B, K] under which each word's share of the captions comes near its probability.

    The nearest captions all repeat the likeliest words. Reweighted, they vary as references would.
    """
    targets = F.pad(probabilities, (0, 1))
    bonus, flat = torch.zeros_like(targets), columns.flatten(1)

    def weights() -> Tensor:
        return (logits + bonus.gather(1, flat).view(columns.shape).sum(dim=2)).softmax(dim=1)

    for _ in range(tuning.raking_steps):
        each = weights().repeat_interleave(columns.shape[2], dim=1)
        shares = torch.zeros_like(targets).scatter_add(1, flat, each)
        gap = ((targets + tuning.raking_floor) / (shares + tuning.raking_floor)).log()
        bonus += tuning.raking_rate * (gap - tuning.raking_decay * bonus)
        bonus[:, -1] = 0
    return weights()
