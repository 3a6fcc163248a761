"""What the bank makes of a photo: whether it is one, and the most specific name that the evidence bears.

Shapes: F feature width, K names in the bank, U names of the user's.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from captionplan.models.wordplan.bank import Bank
from captionplan.models.wordplan.settings import NamingSettings
from captionplan.text.lexicon import singular
from captionplan.text.tokens import ARTICLES, tokenize

PHOTO = "a photo"


@dataclass(frozen=True)
class Name:
    text: str  # as it is spelt
    kind: str
    confidence: float
    bare: bool = False  # whether it takes no "a"
    broader: Sequence[str] = ()  # what it is a kind of, in lower case, the nearest first


class Sighting:
    def __init__(self, bank: Bank, photo: Tensor, settings: NamingSettings) -> None:
        """`photo` [F] is a unit vector."""
        self.bank, self.settings = bank, settings
        # Some names are near every photo.
        self.direction = photo - settings.usual_weight * bank.usual_photo
        cosines, scores = bank.cosines(torch.stack([photo, self.direction]))
        self.scores = scores + settings.everyday_bonus * bank.listed
        self.own = (settings.sharpness * self.scores).softmax(dim=0)  # [K]
        self.shares = bank.with_kinds(self.own[None])[0]

        media = bank.media_cosines(photo)
        is_photo = torch.tensor([medium == PHOTO for medium in bank.media])
        best, query = media.masked_fill(is_photo, -1).max(dim=0)
        is_other = best - media[is_photo].max() > settings.medium_lead
        is_other &= cosines.max() - best < settings.medium_lag
        self.medium = bank.media[query] if is_other else PHOTO

    def name(self, row: int) -> Name:
        bank, broader = self.bank, [self.bank.names[other].lower() for other in self.bank.above(row)]
        return Name(bank.names[row], bank.kind(row), float(self.shares[row]), bool(bank.bare[row]), broader)

    def names(self) -> list[Name]:
        """The narrowest that is likely enough, and then the everyday names above it.

        Where no name is, the best guess comes first.
        """
        bank, least = self.bank, self.settings.specific_from
        sayable = bank.sayable | (self.own >= self.shares / 2)
        likely = ((self.shares >= least) & sayable).nonzero()[:, 0]
        row = int(likely[self.shares[likely].argmin()] if len(likely) else self.own.argmax())
        everyday = [other for other in bank.above(row) if bank.sayable[other]]
        return list(map(self.name, [row, *everyday]))

    def lead_over(self, rows: Tensor) -> float:
        """How much better the best name fits than the best of `rows`."""
        return float(self.scores.max() - self.scores[rows].max()) if len(rows) else torch.inf

    def users_name(self, names: Sequence[str], vectors: Tensor) -> Name | None:
        """The best of the user's, with `vectors` [U, F], if it fits nearly as well as any in the bank."""
        scores = vectors @ self.direction + self.settings.own_bonus
        if scores.max() < self.scores.max():
            return None
        chances = (self.settings.sharpness * torch.cat([scores, self.scores.max()[None]])).softmax(dim=0)
        text, seen = names[int(scores.argmax())], self.names()[0]
        known = self.bank.rows.get(text.lower())
        like = seen if known is None else self.name(known)
        broader = [*like.broader, seen.text.lower(), *seen.broader]
        first, last = tokenize(text)[0], tokenize(text)[-1]
        bare = like.bare if known is not None else first in ARTICLES or singular(last) != last
        return Name(text, like.kind, float(chances.max()), bare, broader)
