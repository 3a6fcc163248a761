"""What an export keeps of the library: counts of words, and of the pairs that several captions have.

Shapes: C captions, T words, N rows of a table, V vocabulary, W plan words.
"""

from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.data.ragged import Ragged
from captionplan.data.vocabulary import EOS, PAD
from captionplan.methods.wordplan.fitted import Fitted
from captionplan.methods.wordplan.settings import Tuning
from captionplan.methods.wordplan.words import first_uses, kept_words
from captionplan.metrics.ngrams import NO_CODE, ORDERS, code_grid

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
