"""A user's search, named as `decoding.search=module:Class`. See docs/extending.md."""

from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.data.vocabulary import EOS, PAD
from captionplan.decoding.stepper import Stepper
from captionplan.errors import InputError
from captionplan.plugins import resolve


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
