"""Semantic non-maximum suppression (section 3.1): of phrases that say the same, only the likeliest stays."""

from collections.abc import Sequence
from functools import cache

import torch.nn.functional as F

from captionplan.annotate.lexicon import Lexicon
from captionplan.models.compcap.judge import Judge
from captionplan.models.compcap.phrase import Phrase
from captionplan.models.compcap.settings import ComposerSettings


def suppress(
    offers: Sequence[Sequence[Phrase]], judge: Judge, settings: ComposerSettings
) -> list[list[Phrase]]:
    """Each image's starting pool, best first. The best phrase stays however unlikely it is."""
    ranked = [sorted(phrases, key=lambda phrase: -phrase.probability) for phrases in offers]
    likely = [
        [best, *(p for p in rest[: settings.phrases - 1] if p.probability >= settings.min_probability)]
        for best, *rest in ranked
    ]
    encodings = judge.encodings([(image, p.words) for image, phrases in enumerate(likely) for p in phrases])
    pools = []
    for phrases, own in zip(likely, F.normalize(encodings).split(list(map(len, likely))), strict=True):
        alike = (own @ own.T > settings.max_similarity).tolist()
        kept: list[int] = []
        for i, phrase in enumerate(phrases):
            if not any(alike[i][k] or _same_head(phrase.words[-1], phrases[k].words[-1]) for k in kept):
                kept.append(i)
        pools.append([phrases[i] for i in kept])
    return pools


@cache
def _same_head(a: str, b: str) -> bool:
    return _lexicon().akin(a, b)


@cache
def _lexicon() -> Lexicon:
    return Lexicon([])
