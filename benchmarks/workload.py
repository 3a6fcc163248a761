"""Made-up data of COCO's shape: 36 regions of 2,048 values, and 5 captions of about 10.5 of 9,487 words."""

import itertools
from collections.abc import Iterator

import numpy as np

from captionplan.vision.image import FeatureKind, ImageFeatures

REGIONS, WIDTH, CAPTIONS, MAX_WORDS, VOCABULARY = 36, 2048, 5, 16, 9487

LINKS = ["on", "in", "with", "at", "near", "by", "is", "and"]
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtv" for vowel in "aeiou"]
_WORDS = ["".join(parts) + "x" for parts in itertools.islice(itertools.product(_SYLLABLES, repeat=3), 9474)]
NOUNS, ADJECTIVES, VERBS = _WORDS[:6000], _WORDS[6000:8000], _WORDS[8000:]
WORDS = ["a", *LINKS, *_WORDS]  # with the four special tokens, VOCABULARY

UNLABELLED = FeatureKind({"name": "benchmark"}, WIDTH, WIDTH, [], [])
LABELLED = FeatureKind({"name": "benchmark"}, WIDTH, WIDTH, NOUNS[:1600], ADJECTIVES[:400])


def _zipf(rng: np.random.Generator, words: int, count: int) -> list[int]:
    return (np.exp(rng.uniform(0, np.log(words + 1), count)).astype(int) - 1).tolist()


def _things(image: int) -> list[int]:
    return _zipf(np.random.default_rng([0, image]), len(NOUNS), 6)


def captions(image: int) -> list[str]:
    """Phrases about the image's things. Words are as unevenly used as real ones."""
    rng, things, written = np.random.default_rng([1, image]), _things(image), []
    for length in np.clip(rng.normal(10.5, 2.3, CAPTIONS).round(), 6, MAX_WORDS).astype(int).tolist():
        words: list[str] = []
        choices = (_zipf(rng, len(sort), 6) for sort in (ADJECTIVES, VERBS, LINKS))
        for thing, adjective, verb, link in zip(rng.permutation(things), *choices, strict=True):
            words += ["a", *[ADJECTIVES[adjective]] * (rng.random() < 0.4), NOUNS[thing]]
            words += [*[VERBS[verb]] * (rng.random() < 0.4), LINKS[link]]
        written.append(" ".join(words[:length]))
    return written


def images(count: int, kind: FeatureKind) -> Iterator[ImageFeatures]:
    rng = np.random.default_rng(2)
    looks = rng.normal(size=(len(NOUNS), WIDTH)).clip(min=0).astype(np.float16)
    for image in range(count):
        shown = np.array([*_things(image), *rng.integers(len(NOUNS), size=REGIONS - 6)])
        corners = rng.uniform(0, 0.5, (REGIONS, 2))
        labels = [(shown % 1600)[:, None], rng.random((REGIONS, 1))]
        labels += [rng.integers(400, size=(REGIONS, 1)), rng.random((REGIONS, 1))]
        yield ImageFeatures(
            str(image),
            np.array([640, 480]),
            looks[shown[0]],
            looks[shown],
            np.hstack([corners, corners + 0.4]),
            *(column[:, : int(kind.labelled)] for column in labels),
        )
