"""Beam search over many images at once: held to given words, plain, and diverse."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.data.vocabulary import BOS, EOS, PAD, UNK
from captionplan.models.search.stepper import Stepper, first_step, may_look, word_log_probs
from captionplan.runtime.settings import bounded

BLOCK = 32  # values that `top` passes over together


def top(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `topk` on each row, or all of a shorter one.

    A CPU finds a block's maximum far quicker than it ranks, so it ranks only within the `count` best blocks.
    """
    rows, width = values.shape
    blocks = width // BLOCK
    if not values.is_cpu or blocks < 4 * count:
        return values.topk(min(count, width))
    best = values[:, : BLOCK * blocks].unflatten(1, (BLOCK, blocks)).amax(dim=1).topk(count).indices
    places = (best[..., None] + blocks * torch.arange(BLOCK)).flatten(1)
    places = torch.cat([places, torch.arange(BLOCK * blocks, width).expand(rows, -1)], dim=1)
    found, which = values.gather(1, places).topk(count)
    return found, places.gather(1, which)


# Making a beam search write given words in a given order (Anderson et al., EMNLP 2017).
# A hypothesis is in a state, which counts the wanted words that it has written. Each state has a beam of its
# own, or those that have paid for an unlikely word would lose to those that put it off.
# Shapes: R rows, S states, C hypotheses a row, V words.

FORBIDDEN = -1


class Slot(NamedTuple):
    words: Collection[int]  # any of these fills it, and UNK may be one
    at_once: bool = False  # straight after the slot before, as "light" after "traffic"
    banned: Collection[int] = ()  # while it waits


class InOrder:
    def __init__(self, rows: Sequence[Sequence[Slot]], vocabulary: int, device: torch.device) -> None:
        """Rows with fewer slots start in a later state, so that all end in the last."""
        last = max(map(len, rows))
        moves = torch.arange(last + 1)[None, :, None].repeat(len(rows), 1, vocabulary)
        moves[:, :, UNK] = moves[:, :last, EOS] = FORBIDDEN
        for table, slots in zip(moves, rows, strict=True):
            for state, slot in enumerate(slots, last - len(slots)):
                table[state, slice(None) if slot.at_once else list(slot.banned)] = FORBIDDEN
                table[state, list(slot.words)] = state + 1
        self.moves, self.last = moves.to(device), last  # [R, S, V] the state that each word leads to
        self.states = torch.tensor([[last - len(slots)] for slots in rows], device=device)  # [R, C]

    def pick(self, totals: Tensor, beam: int) -> tuple[Tensor, Tensor]:
        """Each state's best `totals` [R, C, V]: their values, and their places in a flattened row."""
        rows = torch.arange(len(totals), device=totals.device)
        leads_to, totals = self.moves[rows[:, None], self.states].flatten(1), totals.flatten(1)
        states, beam = range(self.last + 1), min(beam, totals.shape[1])
        scores, choices = zip(
            *(top(totals.masked_fill(leads_to != state, -torch.inf), beam) for state in states), strict=True
        )
        self.states = rows.new_tensor(states).repeat_interleave(beam).expand(len(rows), -1)
        return torch.cat(scores, dim=1), torch.cat(choices, dim=1)

    @property
    def satisfied(self) -> Tensor:
        """[R, C] of the hypotheses last picked."""
        return self.states == self.last

    def keep(self, rows: Tensor) -> None:
        self.moves, self.states = self.moves[rows], self.states[rows]


# Beam search over many images at once.
# Shapes: R rows still being searched, C live hypotheses a row, V words, T at most `max_words`.

IN_CACHE = 2**21  # logits that a CPU works on at once


@dataclass(frozen=True)
class BeamSettings:
    beam: int = bounded(3, 1, 100)
    length_penalty: float = bounded(0.0, 0, 5)  # a caption scores its log-probability / tokens ** this

    def wide_enough_for(self, count: int) -> Self:
        return replace(self, beam=max(self.beam, count))


def beam_search(stepper: Stepper, settings: BeamSettings, max_words: int) -> Tensor:
    """The best caption [rows, T] for each row."""
    return best_captions(stepper, settings, max_words, 1)[:, 0]


@torch.no_grad()
def best_captions(
    stepper: Stepper, settings: BeamSettings, max_words: int, count: int, wanted: InOrder | None = None
) -> Tensor:
    """[rows, count, T] best first, and all PAD where the search finds fewer.

    A row leaves the search once no live hypothesis can be among them.
    """
    rows = torch.arange(stepper.rows, device=stepper.device)
    words = torch.full((len(rows), 1), BOS, device=rows.device)  # [R, C] each hypothesis's last
    scores = torch.zeros(words.shape, device=rows.device)  # and its log-probability
    best = torch.full((len(rows), count, max_words), PAD, device=rows.device)
    best_scores = torch.full((len(rows), count), -torch.inf, device=rows.device)
    written = best.new_empty(len(rows), 1, 0)  # [R, C, t]

    for length in range(1, max_words + 1):
        here = torch.arange(len(rows), device=rows.device)
        scores, parents, words = _extended(stepper.step(words), scores, settings.beam, length == 1, wanted)
        written = torch.cat([written[here[:, None], parents], words[..., None]], dim=2)

        ended = (words == EOS) | (length == max_words)
        whole = ended if wanted is None else ended & wanted.satisfied
        finals = scores.masked_fill(~whole, -torch.inf) / length**settings.length_penalty
        ranked, order = torch.cat([best_scores[rows], finals], dim=1).sort(descending=True, stable=True)
        rivals = torch.cat([best[rows], F.pad(written, (0, max_words - length), value=PAD)], dim=1)
        best[rows], best_scores[rows] = rivals[here[:, None], order[:, :count]], ranked[:, :count]

        if length == max_words:
            break
        scores, going = scores.masked_fill(ended, -torch.inf), here
        if may_look(length, rows.device):
            # Log-probabilities only fall, so a live hypothesis can do no better than this.
            ceiling = scores.amax(dim=1) / max_words**settings.length_penalty
            if len(going := (ceiling > best_scores[rows, -1]).nonzero()[:, 0]) == 0:
                break
        stepper.keep(going, parents[going])
        if wanted is not None:
            wanted.keep(going)
        rows, written, words, scores = rows[going], written[going], words[going], scores[going]
    return best


def _extended(
    logits: Tensor, scores: Tensor, beam: int, first: bool, wanted: InOrder | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The best ways to add a word to hypotheses of `scores` [R, C]: their scores, parents and words."""

    def totals(rows: slice) -> Tensor:
        return word_log_probs(logits[rows], first, unknown=wanted is not None).add_(scores[rows, :, None])

    if wanted is None:
        size = max(1, IN_CACHE // logits[0].numel()) if logits.is_cpu else len(logits)
        found = [top(totals(slice(at, at + size)).flatten(1), beam) for at in range(0, len(logits), size)]
        best, choices = map(torch.cat, zip(*found, strict=True))
    else:
        best, choices = wanted.pick(totals(slice(None)), beam)
    return best, choices // logits.shape[2], choices % logits.shape[2]


# Diverse beam search (Vijayakumar et al., AAAI 2018), with the Hamming penalty.
# Each group is a beam search. At each step the groups choose in turn, and a word costs `diversity` for every
# hypothesis of an earlier group that has just chosen it. The first group is therefore plain beam search.
# Shapes: R rows, G groups, B hypotheses a group, V words, T at most `max_words`.


@torch.no_grad()
def diverse_captions(
    stepper: Stepper, settings: BeamSettings, max_words: int, groups: int, diversity: float
) -> Tensor:
    """[R, G, T] each group's best caption, by its score without the penalty."""
    totals = first_step(stepper)[:, None].expand(-1, groups, -1, -1)  # [R, G, B, V], with one B at first
    rows = torch.arange(len(totals), device=totals.device)
    best = torch.full((len(rows), groups, max_words), PAD, device=rows.device)
    best_scores = torch.full((len(rows), groups), -torch.inf, device=rows.device)
    written = best.new_empty(len(rows), 1, 0)  # [R, G * B, t]

    for length in range(1, max_words + 1):
        scores, parents, words = _choose(totals, settings.beam, diversity)  # each [R, G, B]
        if length > 1:
            parents = parents + totals.shape[2] * torch.arange(groups, device=rows.device)[:, None]
        parents = parents.flatten(1)
        written = torch.cat([written[rows[:, None], parents], words.flatten(1)[..., None]], dim=2)

        ended = (words == EOS) | (length == max_words)
        finals, which = (scores.masked_fill(~ended, -torch.inf) / length**settings.length_penalty).max(dim=2)
        rivals = written.unflatten(1, (groups, -1)).take_along_dim(which[..., None, None], dim=2)[:, :, 0]
        best = F.pad(rivals, (0, max_words - length), value=PAD).where(
            (finals > best_scores)[..., None], best
        )
        best_scores = best_scores.maximum(finals)

        scores = scores.masked_fill(ended, -torch.inf)
        ceiling = scores.amax(dim=2) / max_words**settings.length_penalty
        if length == max_words or (may_look(length, rows.device) and not (ceiling > best_scores).any()):
            break
        stepper.keep(rows, parents)
        log_probs = word_log_probs(stepper.step(words.flatten(1)))
        totals = log_probs.unflatten(1, (groups, -1)).add_(scores[..., None])
    return best


def _choose(totals: Tensor, beam: int, diversity: float) -> tuple[Tensor, Tensor, Tensor]:
    """The chosen hypotheses' scores, their parents within their groups, and their words."""
    size, chosen = totals.shape[-1], []
    uses = totals.new_zeros(len(totals), size)
    for own in totals.unbind(1):
        choices = top((own - diversity * uses[:, None]).flatten(1), beam)[1]
        scores = own.flatten(1).gather(1, choices)
        uses.scatter_add_(1, choices % size, scores.isfinite().float())
        chosen.append((scores, choices))
    scores, choices = (torch.stack(part, dim=1) for part in zip(*chosen, strict=True))
    return scores, choices // size, choices % size
