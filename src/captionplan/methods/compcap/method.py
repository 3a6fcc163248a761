"""CompCap as the commands see it. docs/compcap.md explains the method."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar

from captionplan.data.checkpoint import Checkpoint
from captionplan.data.dataset import Dataset
from captionplan.data.tokenizer import tokenize
from captionplan.decoding.search import DecodingSettings
from captionplan.errors import InputError, some
from captionplan.methods.base import Method
from captionplan.methods.captions import Caption, Picture
from captionplan.methods.compcap.composing import Composing, References
from captionplan.methods.compcap.network import CompCap
from captionplan.methods.compcap.settings import MAX_PHRASES, ComposerSettings
from captionplan.methods.compcap.weights import holders, known_phrases
from captionplan.methods.request import Request
from captionplan.plugins import Deferred
from captionplan.progress import say
from captionplan.reports.cards import Panel


class CompCapMethod(Method[CompCap]):
    stages: ClassVar = Deferred(
        phrases="captionplan.stages.phrases:PhrasesStage",
        connector="captionplan.methods.compcap.connector_stage:ConnectorStage",
        completeness="captionplan.methods.compcap.completeness_stage:CompletenessStage",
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
