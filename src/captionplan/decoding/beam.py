"""Beam search over many images at once.

Shapes: R rows still being searched, C live hypotheses a row, V words, T at most `max_words`.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.data.vocabulary import EOS, PAD
from captionplan.decoding.in_order import InOrder
from captionplan.decoding.stepper import Stepper, first_step, may_look, word_log_probs
from captionplan.settings import bounded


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
    unknown = wanted is not None
    totals = first_step(stepper, unknown)  # [R, C, V] each hypothesis's log-probability with each next word
    rows = torch.arange(len(totals), device=totals.device)
    best = torch.full((len(rows), count, max_words), PAD, device=rows.device)
    best_scores = torch.full((len(rows), count), -torch.inf, device=rows.device)
    written = best.new_empty(len(rows), 1, 0)  # [R, C, t]

    for length in range(1, max_words + 1):
        here = torch.arange(len(rows), device=rows.device)
        if wanted is None:
            scores, choices = totals.flatten(1).topk(min(settings.beam, totals[0].numel()))
        else:
            scores, choices = wanted.pick(totals, settings.beam)
        parents, words = choices // totals.shape[2], choices % totals.shape[2]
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
        rows, written = rows[going], written[going]
        totals = word_log_probs(stepper.step(words[going]), unknown=unknown).add_(scores[going, :, None])
    return best
