"""A recipe's `decoding` section, and the search that it names, which may be a user's."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.data.vocabulary import EOS, PAD
from captionplan.models.search.beam import BeamSettings, InOrder, best_captions, diverse_captions
from captionplan.models.search.sampling import sample
from captionplan.models.search.stepper import Stepper
from captionplan.runtime.errors import InputError
from captionplan.runtime.plugins import resolve
from captionplan.runtime.settings import bounded

# A user's search, named as `decoding.search=module:Class`. See docs/extending.md.


class Decoding(Protocol):
    """A class that is made with no arguments."""

    def __call__(self, stepper: Stepper, max_words: int, count: int) -> Tensor:
        """Word ids [rows, up to `count`, up to `max_words`], best first. What follows an EOS is ignored."""


def find_decoding(name: str) -> type[Decoding]:
    found = resolve("decoding.search", name, {})
    if not (isinstance(found, type) and "__call__" in dir(found)):
        raise InputError(f"{name} is not a search. Give a class with __call__(stepper, max_words, count).")
    return found


@torch.no_grad()
def own_search(name: str, stepper: Stepper, max_words: int, count: int) -> Tensor:
    """[rows, count, max_words]"""
    found = find_decoding(name)()(stepper, max_words, count)
    is_ids = isinstance(found, Tensor) and found.dtype == torch.long and found.ndim == 3
    if not (
        is_ids and len(found) == stepper.rows and found.shape[1] <= count and found.shape[2] <= max_words
    ):
        raise InputError(
            f"{name} has to give word ids [rows, captions, words], here at most "
            f"[{stepper.rows}, {count}, {max_words}]."
        )
    found = F.pad(found, (0, max_words - found.shape[2], 0, count - found.shape[1]), value=PAD)
    ends = found == EOS
    found = found.masked_fill(ends.cumsum(dim=2) - ends.long() > 0, PAD)
    if (found[:, 0, 0] <= EOS).any():
        raise InputError(f"{name} gave an empty caption. Give the first word's logits `first=True`.")
    return found


# A recipe's `decoding` section, and the search that it names.

SAMPLING = ("nucleus", "top-k")
SEARCHES = ("beam", "diverse", *SAMPLING)
READ_BY = {
    "diversity": ("diverse",),
    "top_p": ("nucleus",),
    "top_k": ("top-k",),
    "temperature": SAMPLING,
    "seed": SAMPLING,
}


@dataclass(frozen=True)
class DecodingSettings(BeamSettings):
    search: str = "beam"  # one of SEARCHES, or a user's as `module:Class`
    diversity: float = bounded(0.5, 0, 100)
    top_p: float = bounded(0.9, 1e-6, 1)
    top_k: int = bounded(10, 1, 1_000_000)
    temperature: float = bounded(1.0, 0.01, 10)
    seed: int = bounded(0, 0, 2**32 - 1)

    def hypotheses(self, count: int) -> int:
        """How many a row holds at once, in a search for `count` captions."""
        return self.beam * count if self.search == "diverse" else max(self.beam, count)

    def check(self) -> None:
        """A key that the search does not read would change nothing, in silence."""
        if ":" in self.search:
            find_decoding(self.search)
        elif self.search not in SEARCHES:
            raise InputError(
                f"decoding.search is {self.search!r}. Use {', '.join(SEARCHES)} or `your.module:Class`."
            )
        for key, searches in READ_BY.items():
            if self.search not in searches and getattr(self, key) != getattr(DecodingSettings, key):
                raise InputError(f"decoding.{key} needs decoding.search={' or '.join(searches)}.")


def search(
    stepper: Stepper,
    settings: DecodingSettings,
    max_words: int,
    count: int,
    names: Sequence[str],
    wanted: InOrder | None = None,
) -> Tensor:
    """[rows, count, T], with all PAD in place of a repeat. Only beam search can be held to `wanted` words.

    A row's samples follow from the seed and its name alone, so its companions in a batch change nothing.
    """
    if settings.search == "beam" or wanted is not None:
        return best_captions(stepper, settings.wide_enough_for(count), max_words, count, wanted)
    if settings.search == "diverse":
        found = diverse_captions(stepper, settings, max_words, count, settings.diversity)
    elif settings.search not in SAMPLING:
        found = own_search(settings.search, stepper, max_words, count)
    else:
        generators = (np.random.default_rng([settings.seed, zlib.crc32(name.encode())]) for name in names)
        draws = torch.from_numpy(np.stack([own.random((count, max_words), np.float32) for own in generators]))
        top_k, top_p = (settings.top_k, None) if settings.search == "top-k" else (None, settings.top_p)
        found = sample(stepper, draws.to(stepper.device), settings.temperature, top_k=top_k, top_p=top_p)
        found = torch.nn.functional.pad(found, (0, max_words - found.shape[2]), value=PAD)
    repeats = (found[:, :, None] == found[:, None]).all(dim=3).tril(-1).any(dim=2)
    return found.masked_fill(repeats[..., None], PAD)
