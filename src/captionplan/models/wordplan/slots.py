"""What a writer is taught so that it can name anything, and say no more than it is told.

A *slot* is a word such as `kind:bird`, which stands for any name of that kind. A *closed* plan ends in EOS,
and its caption has no other content word.
Shapes: S captions, T words, M steps, V vocabulary.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captionplan.data.vocabulary import EOS, PAD
from captionplan.models.wordplan.bank import KINDS, Bank
from captionplan.models.wordplan.settings import NamingSettings
from captionplan.text.lexicon import singular
from captionplan.text.tokens import ARTICLES

SLOTS = {kind: f"kind:{kind}" for kind in KINDS}
DRAWS = 3  # for each caption
OPENERS = frozenset(  # of a phrase that a caption can do without
    "in on at with near next by under over behind beside inside outside while that is are".split()  # noqa: SIM905
)


class Slots(nn.Module):
    slots: Tensor  # [V] the slot of each singular noun that the bank has, or PAD
    nouns: Tensor  # [V]
    articles: Tensor
    openers: Tensor

    def __init__(self, words: Sequence[str], nouns: Tensor, bank: Bank, settings: NamingSettings) -> None:
        super().__init__()
        self.settings, ids = settings, {kind: words.index(slot) for kind, slot in SLOTS.items()}
        rows = [bank.rows.get(word) if word == singular(word) else None for word in words]
        tables = {
            "slots": torch.tensor([PAD if row is None else ids[bank.kind(row)] for row in rows]) * nouns,
            "nouns": nouns,
            "articles": torch.tensor([word in ARTICLES for word in words]),
            "openers": torch.tensor([word in OPENERS or word.endswith("ing") for word in words]) & ~nouns,
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def forward(self, words: Tensor, draws: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Some of `words` [S, T] cut short and some with a slot, from uniform `draws` [S, DRAWS].

        It also gives [S, T] True at the slots, and [S, 1] True for a caption whose plan must be closed.
        """
        places, after = torch.arange(words.shape[1], device=words.device), F.pad(words[:, 1:], (0, 1))
        before, two_before = (F.pad(words, (back, 0))[:, :-back] for back in (1, 2))
        # Only a whole noun phrase's one noun, or the writer would learn "a teddy kind:animal".
        alone = self.articles[before] | (self.articles[two_before] & ~self.nouns[before])
        ends = self.nouns[words] & self.openers[after]
        is_short = (draws[:, :1] < self.settings.short_captions) & ends.any(dim=1, keepdim=True)
        last = _one_of(ends, draws[:, 1]).byte().argmax(dim=1, keepdim=True)
        cut = torch.where(places <= last, words, torch.where(places == last + 1, EOS, PAD))
        words = torch.where(is_short, cut, words)

        share = self.settings.slotted_captions
        fits = (self.slots[words] != PAD) & alone & ~self.nouns[after] & (draws[:, 2:] < share)
        slotted = _one_of(fits, draws[:, 2] / max(share, 1e-9))
        return torch.where(slotted, self.slots[words], words), slotted, is_short


def _one_of(allowed: Tensor, draws: Tensor) -> Tensor:
    """[S, T] True at one of each row's `allowed` places, if it has any."""
    return allowed & (allowed.cumsum(dim=1) == (draws * allowed.sum(dim=1)).long()[:, None] + 1)
