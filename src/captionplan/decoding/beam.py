"""Beam search over many images at once.

Shapes: R rows still being searched, C live hypotheses a row, V words, T at most `max_words`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from captionplan.data.vocabulary import EOS, PAD
from captionplan.decoding.stepper import Stepper, first_step, word_log_probs
from captionplan.settings import bounded


@dataclass(frozen=True)
class BeamSettings:
    beam: int = bounded(3, 1, 100)
    length_penalty: float = bounded(0.0, 0, 5)  # a caption scores its log-probability / tokens ** this


@torch.no_grad()
def beam_search(stepper: Stepper, settings: BeamSettings, max_words: int) -> Tensor:
    """The best caption [rows, T] for each row. A row leaves the search once no live hypothesis can win."""
    totals = first_step(stepper)  # [R, C, V] the log-probability of each hypothesis with each next word
    rows = torch.arange(len(totals), device=totals.device)
    best = torch.full((len(rows), max_words), PAD, device=rows.device)
    best_score = torch.full((len(rows),), -torch.inf, device=rows.device)
    written = best.new_empty(len(rows), 1, 0)  # [R, C, t]

    for length in range(1, max_words + 1):
        here = torch.arange(len(rows), device=rows.device)
        scores, choices = totals.flatten(1).topk(min(settings.beam, totals[0].numel()))
        parents, words = choices // totals.shape[2], choices % totals.shape[2]
        written = torch.cat([written[here[:, None], parents], words[..., None]], dim=2)

        ended = (words == EOS) | (length == max_words)
        score, which = (scores.masked_fill(~ended, -torch.inf) / length**settings.length_penalty).max(dim=1)
        better = score > best_score[rows]
        best[rows, :length] = torch.where(better[:, None], written[here, which], best[rows, :length])
        best_score[rows] = torch.maximum(score, best_score[rows])

        scores = scores.masked_fill(ended, -torch.inf)
        # Log-probabilities only fall, so a live hypothesis can do no better than this.
        ceiling = scores.amax(dim=1) / max_words**settings.length_penalty
        going = (ceiling > best_score[rows]).nonzero()[:, 0]
        if len(going) == 0:
            break
        stepper.keep(going, parents[going])
        rows, written = rows[going], written[going]
        totals = scores[going, :, None] + word_log_probs(stepper.step(words[going]))
    return best
