"""CompCap as the commands see it: from an image to its phrases, and on to a caption."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.data.batch import Regions
from captionplan.data.dataset import Dataset
from captionplan.models.captions import Caption, Picture, StartingPhrase
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.compcap.composer import (
    MAX_PHRASES,
    Candidate,
    Composer,
    ComposerSettings,
    Phrase,
    PhraseScorer,
    Text,
    log,
    noun_phrase,
    replay,
)
from captionplan.models.compcap.network import CompCap
from captionplan.models.drawing import Panel
from captionplan.models.method import Method
from captionplan.models.request import Request, holds
from captionplan.models.search.decoding import DecodingSettings
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.plugins import LazyClasses
from captionplan.runtime.progress import say
from captionplan.text.lexicon import Lexicon
from captionplan.text.tokens import as_text, tokenize
from captionplan.text.trees import Parse
from captionplan.vision.image import ImageFeatures

# Semantic non-maximum suppression (section 3.1): of phrases that say the same, only the likeliest stays.


def suppress(
    offers: Sequence[Sequence[Phrase]], scorer: PhraseScorer, settings: ComposerSettings
) -> list[list[Phrase]]:
    """Each image's starting pool, best first. The best phrase stays however unlikely it is."""
    ranked = [
        sorted(phrases, key=lambda phrase: -phrase.probability)[: settings.phrases] for phrases in offers
    ]
    likely = [
        [best, *(p for p in rest if p.probability >= settings.min_probability)] for best, *rest in ranked
    ]
    encodings = scorer.encodings([(image, p.words) for image, phrases in enumerate(likely) for p in phrases])
    pools = []
    for offered, phrases, own in zip(
        ranked, likely, F.normalize(encodings).split(list(map(len, likely))), strict=True
    ):
        alike = (own @ own.T > settings.max_similarity).tolist()
        kept: list[int] = []
        for i, phrase in enumerate(phrases):
            if not any(alike[i][k] or _same_head(phrase.words[-1], phrases[k].words[-1]) for k in kept):
                kept.append(i)
        pools.append([_most_telling(phrases[i], offered, settings.detail) for i in kept])
    return pools


def _most_telling(phrase: Phrase, offered: Sequence[Phrase], detail: float) -> Phrase:
    """Probability alone would always choose "a dog" over "a black dog", which implies it."""
    longer = [p for p in offered if p.words[-1] == phrase.words[-1] and len(p.words) > len(phrase.words)]
    rivals = [phrase, *(p for p in longer if p.probability <= phrase.probability)]
    return max(rivals, key=lambda rival: log(rival.probability) + len(rival.words) * log(detail))


@cache
def _same_head(a: str, b: str) -> bool:
    return _lexicon().akin(a, b)


@cache
def _lexicon() -> Lexicon:
    return Lexicon([])


# `--ban` and `--weight`: changing the probabilities of the phrases that hold some words.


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


# Images to composed captions, each with its noun phrases and its tree, from a trained CompCap.

References = list[tuple[Text, Parse]]


class Composing:
    """Each method gives up to `request.count` different captions for each image, best first."""

    def __init__(self, model: Method[CompCap], request: Request) -> None:
        assert model.checkpoint.inventory is not None
        self.model, self.request, self.count = model, request, request.count
        self.settings: ComposerSettings = model.recipe.section("composer")
        self.network, self.inventory = model.network, model.checkpoint.inventory
        self.picker = model.lender or model
        self.phrases = known_phrases(self.picker)
        self.factors = phrase_factors(
            self.phrases, [*request.weights, *((ban, 0) for ban in request.bans)]
        ).to(model.device)

    @torch.no_grad()
    def __call__(self, images: Sequence[ImageFeatures]) -> list[list[Caption]]:
        scorer = self._scorer(self.model.regions(images))
        if given := [noun_phrase(words, 1) for words in self.request.phrases]:
            return self._compose(images, scorer, [given] * len(images), use_all=True)
        return self._compose(images, scorer, suppress(self._predict(images), scorer, self.settings))

    @torch.no_grad()
    def with_oracle(self, oracle: str, pictures: Sequence[Picture]) -> list[list[Caption]]:
        """A picture that is given no parsed reference gets the model's own phrases."""
        compose = {"phrases": self._from_reference_phrases, "order": self._in_reference_order}[oracle]
        parsed = [picture for picture in pictures if picture.given]
        made = iter(compose([p.regions for p in parsed], [p.given for p in parsed]) if parsed else [])
        return [next(made) if picture.given else self([picture.regions])[0] for picture in pictures]

    def _from_reference_phrases(
        self, images: list[ImageFeatures], references: list[References]
    ) -> list[list[Caption]]:
        """The pool comes from all of an image's references, by the share of them that use each phrase."""
        offers = []
        for own in references:
            used = (dict.fromkeys(words[start:end] for start, end in parse.phrases) for words, parse in own)
            uses = Counter(chain.from_iterable(used))
            offers.append([noun_phrase(words, count / len(own)) for words, count in uses.items()])
        scorer = self._scorer(self.model.regions(images))
        settings = replace(self.settings, min_probability=0)
        return self._compose(images, scorer, suppress(offers, scorer, settings))

    def _in_reference_order(
        self, images: list[ImageFeatures], references: list[References]
    ) -> list[list[Caption]]:
        """The phrases and the merges are those of an image's first parsed reference."""
        scorer = self._scorer(self.model.regions(images))
        made = replay([own[0] for own in references], scorer)
        scores = scorer.completeness([(i, phrase.words) for i, phrase in enumerate(made)])
        return [
            [_describe(image, Candidate(phrase, score), list(phrase.noun_phrases()))]
            for image, phrase, score in zip(images, made, scores, strict=True)
        ]

    def _scorer(self, regions: Regions) -> PhraseScorer:
        model = self.model
        choices = self.settings.connectors
        return PhraseScorer(self.network, model.vocabulary, self.inventory, regions, choices)

    def _predict(self, images: Sequence[ImageFeatures]) -> list[list[Phrase]]:
        classifier = self.picker.network.phrases
        scores = classifier(self.picker.regions(images)).float().sigmoid() * self.factors
        allowed = int(self.factors.count_nonzero())
        best = scores.masked_fill(self.factors == 0, -1).topk(min(self.settings.phrases, allowed))
        return [
            [noun_phrase(self.phrases[i], min(score, 1)) for i, score in zip(classes, row, strict=True)]
            for classes, row in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        ]

    def _compose(
        self,
        images: Sequence[ImageFeatures],
        scorer: PhraseScorer,
        pools: list[list[Phrase]],
        use_all: bool = False,
    ) -> list[list[Caption]]:
        recipe = self.model.recipe
        composer = Composer(
            scorer,
            self.settings,
            recipe.decoding.wide_enough_for(self.count),
            recipe.data.max_words,
            use_all,
            self.request.bans,
        )
        found = composer.compose(pools, [f"{self.settings.seed} {image.id}" for image in images])
        return [
            [_describe(image, candidate, pool) for candidate in self._offered(candidates)]
            for image, pool, candidates in zip(images, pools, found, strict=True)
        ]

    def _offered(self, ranked: list[Candidate]) -> list[Candidate]:
        """The best whatever it is, and then only complete ones."""
        least = self.settings.complete_at
        return [ranked[0], *(other for other in ranked[1 : self.count] if other.completeness >= least)]


def _describe(image: ImageFeatures, candidate: Candidate, pool: Sequence[Phrase]) -> Caption:
    made, used = candidate.phrase, {phrase.words for phrase in candidate.phrase.noun_phrases()}
    phrases = [StartingPhrase(_text(p.words), round(p.probability, 4), p.words in used) for p in pool]
    return Caption(image.id, " ".join(made.words), [], round(candidate.completeness, 4), phrases, _tree(made))


def _tree(phrase: Phrase) -> dict[str, Any]:
    node = {"text": _text(phrase.words), "probability": round(phrase.probability, 4)}
    if phrase.connector is None:
        return node
    left, right = (side and _tree(side) for side in (phrase.left, phrase.right))
    return node | {"left": left, "connector": _text(phrase.connector), "right": right}


def _text(words: Sequence[str]) -> str:
    return as_text(" ".join(words))


# CompCap as the commands see it. docs/compcap.md explains the method.


class CompCapMethod(Method[CompCap]):
    stages: ClassVar = LazyClasses(
        phrases="captionplan.models.stages.phrases:PhrasesStage",
        connector="captionplan.models.compcap.stages:ConnectorStage",
        completeness="captionplan.models.compcap.stages:CompletenessStage",
    )
    searches: ClassVar = {"composer": ComposerSettings}
    defaults: ClassVar = {"decoding.length_penalty": 1.0}  # or the normalised score would not be

    options = frozenset({"phrases", "weights", "phrases_from"})
    oracles = ("phrases", "order")
    joins_ensembles = False

    def stages_after(self, start: Checkpoint, stages: list[str]) -> list[str]:
        """The three networks do not depend on one another."""
        return [stage for stage in stages if stage not in start.trained_stages] or stages

    def missing(self, trained: Collection[str]) -> list[str]:
        return [stage for stage in self.stages if stage not in trained]

    @classmethod
    def check_search(cls, decoding: DecodingSettings) -> None:
        if decoding.search != "beam":
            raise InputError(
                "CompCap joins phrases, so decoding.search is not for it. Try composer.search=sample."
            )
        super().check_search(decoding)

    def checked(self, request: Request, name: str, ensemble: bool = False) -> Request:
        request = super().checked(request, name, ensemble)
        if len(request.phrases) > MAX_PHRASES:
            raise InputError(f"Give at most {MAX_PHRASES} phrases, not {len(request.phrases)}.")
        if request.oracle == "order" and request.count > 1:
            raise InputError("`--oracle order` gives one caption an image. Leave out --best.")
        return request

    def steer(self, picture: Picture, request: Request) -> Picture:
        for words, _ in request.weights:
            if not holders(known_phrases(self), words):
                say(f"None of the model's phrases holds {' '.join(words)!r}, so that changes nothing.")
        typed = {word for words in request.phrases for word in words}
        if unknown := typed - set(self.vocabulary.words):
            say(f"The model does not know {some(sorted(unknown))}, and has to guess how to join them.")
        return picture

    def oracle(self, dataset: Dataset, images: list[int], name: str) -> list[Any]:
        """Both oracles are given an image's parsed references."""
        given = [_parsed_references(dataset, image) or None for image in images]
        if not any(given):
            split = dataset.images[images[0]].split
            raise InputError(f"The oracle needs trees, and no {split} caption in {dataset.folder} has one.")
        return given

    def caption(self, pictures: Sequence[Picture], request: Request) -> list[list[Caption]]:
        composing = Composing(self, request)
        if request.oracle:
            return composing.with_oracle(request.oracle, pictures)
        return composing([picture.regions for picture in pictures])

    def draw(self, picture: Picture, caption: Caption) -> Panel:
        phrases = [(phrase.text, phrase.probability, phrase.used) for phrase in caption.phrases]
        phrases.sort(key=lambda phrase: -phrase[1])
        return Panel(self.name, [(caption.caption, None)], phrases=phrases, tree=caption.tree)


def _parsed_references(dataset: Dataset, image: int) -> References:
    parses = dataset.check_parsed()
    both = zip(dataset.images[image].references, dataset.captions_of(image), strict=True)
    parsed = [(tuple(tokenize(reference)), parses[caption]) for reference, caption in both]
    return [(words, parse) for words, parse in parsed if parse.phrases]
