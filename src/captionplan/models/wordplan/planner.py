"""From a photo to word probabilities, to the library's captions that fit them, to plans.

Shapes: B images, K retrieved captions, P plans an image, M steps, T words, V vocabulary, W plan words.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.batch import Regions
from captionplan.models.wordplan.cues import CUES, Probe, Tower
from captionplan.models.wordplan.library import Library, Retrieved
from captionplan.models.wordplan.settings import Tuning
from captionplan.models.wordplan.words import first_uses, kept_words

OTHER_CUES = 6
TIE_BREAK = 1e-5  # for the nearer caption's plan, so that rounding does not decide


class Evidence(NamedTuple):
    probabilities: Tensor  # [B, V] that a caption of the photo has each word
    retrieved: Retrieved


class Planner(nn.Module):
    """Its one small network weighs the same cues for every word, so it serves words that no photo had."""

    def __init__(self, tuning: Tuning, vocabulary: int = 0) -> None:
        super().__init__()
        self.library, self.probe, self.tower = Library(tuning, vocabulary), Probe(tuning), Tower(tuning)
        self.weigh = nn.Sequential(
            nn.Linear(CUES + OTHER_CUES, tuning.cue_width), nn.GELU(), nn.Linear(tuning.cue_width, 1)
        )

    def forward(self, regions: Regions, leave_out: bool = False, hidden: Tensor | None = None) -> Tensor:
        """Logits [B, W]. The probe is not heard where `hidden` [B, W] is set, as for a word that it lacks."""
        with torch.autocast(regions.features.device.type, enabled=False):
            frequency = self.library.index.frequency
            shares = self.probe(regions, leave_out).clamp(min=0)
            heard = self.probe.probed.expand_as(shares)
            if hidden is not None:
                heard = heard & ~hidden
            company = self._company(F.normalize((shares * frequency.log()) ** 2, p=1, dim=1))
            probed = (
                torch.stack([(shares + 0.003).log() / 2 + 2, 4 * shares, company], dim=1) * heard[:, None]
            )

            tower = (
                self.tower(regions)
                if self.tower.present
                else shares.new_zeros(len(shares), CUES, len(frequency))
            )
            general = [
                self._company((2 * tower[:, 0]).softmax(dim=1)),
                (frequency.log() / 2 + 3).expand_as(shares),
                heard.float(),
            ]
            cues = torch.cat([probed, tower, torch.stack(general, dim=1)], dim=1)
            return self.weigh(cues.mT)[..., 0] + frequency.logit()

    @torch.no_grad()
    def other_words(self, regions: Regions, vectors: Tensor) -> Tensor:
        """[B, K] the probabilities of words that it does not score, from the text tower's `vectors` [K, F].

        Each is taken to be as rare as the rarest plan word.
        """
        with torch.autocast(regions.features.device.type, enabled=False):
            rarest = self.library.index.frequency.min()
            tower = self.tower.including(vectors)(regions)[..., -len(vectors) :]
            nothing = torch.zeros_like(tower[:, :1])
            cues = [nothing] * 3 + [tower, nothing, nothing + rarest.log() / 2 + 3, nothing]
            return (self.weigh(torch.cat(cues, dim=1).mT)[..., 0] + rarest.logit()).sigmoid()

    def _company(self, likely: Tensor) -> Tensor:
        """[B, W] how much commoner each word is in captions that have the `likely` words [B, W]."""
        index = self.library.index
        return ((likely @ index.company + 1e-4) / (index.frequency + 1e-4)).log() / 2


def best_plans(evidence: Evidence, count: int, min_probability: float, tuning: Tuning) -> Tensor:
    """[B, P, M] best first. Each is the likely words of a retrieved caption, so some sentence can follow it.

    Plans repeat only where there are fewer than `count`.
    """
    captions, weights = evidence.retrieved

    def probabilities(words: Tensor) -> Tensor:
        return evidence.probabilities.gather(1, words.flatten(1)).view(words.shape)

    plans = kept_words(
        captions, (probabilities(captions) > min_probability) & first_uses(captions), tuning.plan_steps
    )
    same = (plans[:, :, None] == plans[:, None]).all(dim=3)
    scores = probabilities(plans).sum(dim=2) + tuning.support * (same * weights[:, None]).sum(dim=2).log()
    scores -= TIE_BREAK * torch.arange(scores.shape[1], device=scores.device)
    scores = scores.masked_fill(same.tril(-1).any(dim=2), -torch.inf)
    values, best = scores.topk(min(count, scores.shape[1]))
    best = torch.where(values.isfinite(), best, best[:, :1])
    return plans.gather(1, best[..., None].expand(-1, -1, plans.shape[2]))
