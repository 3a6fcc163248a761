"""Images to composed captions, each with its noun phrases and its tree, from a trained CompCap."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import torch

from captionplan.data.batch import Regions
from captionplan.data.image import ImageFeatures
from captionplan.data.parses import Parse
from captionplan.data.tokenizer import as_text
from captionplan.methods.base import Method
from captionplan.methods.captions import Caption, Picture, StartingPhrase
from captionplan.methods.compcap.composer import Candidate, Composer
from captionplan.methods.compcap.network import CompCap
from captionplan.methods.compcap.phrase import Phrase, Text, noun_phrase
from captionplan.methods.compcap.replay import replay
from captionplan.methods.compcap.scorer import PhraseScorer
from captionplan.methods.compcap.settings import ComposerSettings
from captionplan.methods.compcap.suppression import suppress
from captionplan.methods.compcap.weights import known_phrases, phrase_factors
from captionplan.methods.request import Request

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
