"""`--ban` and `--weight`: changing the probabilities of the phrases that hold some words."""

from collections.abc import Sequence

import torch
from torch import Tensor

from captionplan.errors import InputError
from captionplan.methods.base import Method
from captionplan.methods.compcap.network import CompCap
from captionplan.methods.compcap.phrase import Text
from captionplan.methods.request import holds


def known_phrases(model: Method[CompCap]) -> list[Text]:
    assert model.checkpoint.inventory is not None
    return list(map(model.vocabulary.text, model.checkpoint.inventory.phrases))


def holders(phrases: Sequence[Text], words: Text) -> list[int]:
    return [i for i, phrase in enumerate(phrases) if holds(phrase, words)]


def phrase_factors(phrases: Sequence[Text], weights: Sequence[tuple[Text, float]]) -> Tensor:
    """What to multiply each phrase's probability by."""
    factors = torch.ones(len(phrases))
    for words, factor in weights:
        factors[holders(phrases, words)] *= factor
    if not factors.any():
        raise InputError("Every phrase that the model knows is banned. Ban fewer.")
    return factors
