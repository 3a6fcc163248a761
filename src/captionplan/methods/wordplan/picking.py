"""Choosing among an image's candidates: minimum Bayes risk, with retrieved captions for references.

Shapes: B images, C candidates, K retrieved captions, T words, G different n-grams, V vocabulary.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from captionplan.data.ragged import Ragged
from captionplan.data.vocabulary import EOS, UNK
from captionplan.methods.wordplan.library import Library
from captionplan.methods.wordplan.planner import Evidence
from captionplan.methods.wordplan.settings import PickingSettings
from captionplan.metrics.cider import SIGMA
from captionplan.metrics.ngrams import ORDERS, ngrams, order_of


def utilities(
    candidates: Tensor, evidence: Evidence, library: Library, settings: PickingSettings
) -> np.ndarray:
    """[B, C] the CIDEr-D that each of `candidates` [B, C, T] can expect, less the penalties."""
    typed = candidates >= len(library.content)
    known = candidates.masked_fill(typed, EOS)  # a typed word is not in doubt
    probabilities = evidence.probabilities.gather(1, known.flatten(1)).view(known.shape)
    penalties = (
        ((probabilities + library.tuning.doubt_floor) / library.tuning.doubted_below).log().clamp(max=0)
        * library.content[known]
    ).sum(dim=2)
    rows = zip(*(part.cpu().numpy() for part in (candidates, *evidence.retrieved)), strict=True)
    expected = []
    for own, retrieved, weights in rows:
        mutual = agreement(own, own, library.rarity)
        np.fill_diagonal(mutual, 0)
        scores = agreement(own, retrieved, library.rarity)
        expected.append(scores @ weights + settings.mutual * mutual.mean(axis=1))
    broken = library.breaks_off(candidates.masked_fill(typed, UNK))
    return (
        np.stack(expected)
        + (settings.doubt * penalties - library.tuning.broken_penalty * broken).cpu().numpy()
    )


def central(evidence: Evidence, library: Library, count: int) -> tuple[Tensor, np.ndarray]:
    """The nearest retrieved captions [B, C, T], and [B, C] how well each agrees with all but itself."""
    captions, weights = (part.cpu().numpy() for part in evidence.retrieved)
    expected = []
    for own, weight in zip(captions, weights, strict=True):
        scores = agreement(own[:count], own, library.rarity)
        np.fill_diagonal(scores, 0)
        expected.append(scores @ weight)
    return torch.from_numpy(captions[:, :count]), np.stack(expected)


def agreement(
    candidates: np.ndarray, references: np.ndarray, rarity: Callable[[Ragged], np.ndarray]
) -> np.ndarray:
    """[C, K] CIDEr-D against each reference alone, but that a candidate's repeated n-gram matches once."""
    real = [captions > EOS for captions in (candidates, references)]
    words = np.concatenate([candidates[real[0]], references[real[1]]])
    lengths = np.concatenate([own.sum(axis=1) for own in real])
    sentences = Ragged.from_lengths(words, lengths)
    found = ngrams(sentences)
    codes, first, gram = np.unique(found.code, return_index=True, return_inverse=True)
    entries, times = np.unique(found.sentence.astype(np.int64) * len(codes) + gram, return_counts=True)
    sentence, gram = np.divmod(entries, len(codes))

    weights = rarity(sentences)[first][gram]
    cell = sentence * ORDERS + order_of(codes)[gram]
    norms = np.sqrt(np.bincount(cell, (times * weights) ** 2))[cell].clip(min=1e-9)
    count = len(candidates)
    is_ours = sentence < count
    shared = np.unique(gram[is_ours])
    used = np.isin(gram, shared)
    table = np.zeros((len(lengths), len(shared)), np.float32)
    table[sentence[used], np.searchsorted(shared, gram[used])] = (
        np.where(is_ours, 1, times) * weights / norms
    )[used]
    penalty = np.exp((lengths[:count, None] - lengths[count:]) ** 2 / (-2 * SIGMA**2))
    return 10 / ORDERS * (table[:count] @ table[count:].T) * penalty
