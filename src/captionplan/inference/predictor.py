"""`caption`: photos, or images of a dataset, to captions with their plans or trees."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from captionplan.annotate.casing import as_sentence
from captionplan.backbones import catalogue
from captionplan.backbones.base import Backbone
from captionplan.backbones.reading import read_features
from captionplan.data.batching import EVALUATION_BATCH
from captionplan.data.dataset import Dataset
from captionplan.data.image import ImageFeatures
from captionplan.errors import InputError, NotThere
from captionplan.ingest.photos import Photo, read_photo
from captionplan.methods.captions import Caption, Picture
from captionplan.methods.request import USUAL, Request
from captionplan.progress import say, track, without_repeats
from captionplan.reports.cards import Panel
from captionplan.runs.loading import load_model
from captionplan.runtime.hardware import default_device

PRESENT = 0.05  # the backbone's score from which a typed thing counts as seen. See docs/steering.md


@dataclass(frozen=True)
class Prediction:
    picture: Picture  # with any region that a typed plan added
    results: list[Caption]  # best first


class Predictor:
    """A trained model, with its backbone once a photo needs that."""

    def __init__(self, run: Path, stage: str | None = None, changes: Sequence[str] = ()) -> None:
        self.model = load_model(run, stage, changes, only_to_caption=True).on(default_device())
        self.model.check_writes()
        self.name, self.kind, self.options = (
            self.model.name,
            self.model.checkpoint.kind,
            self.model.method.options,
        )

    def check(self, request: Request) -> None:
        """Before the backbone is loaded."""
        self.model.method.checked(request, self.model.name)

    def read(self, photos: Mapping[str, Photo], skip_bad: bool = False) -> Iterator[Picture]:
        """As they are needed, so that any number takes the same memory."""

        def unreadable(_: str, fault: InputError) -> None:
            if not skip_bad:
                raise fault
            say(f"Skipped: {fault}")

        if not photos:
            return
        for image in track(read_features([self.backbone], photos, unreadable), "Photos", len(photos)):
            yield Picture(image.id, self._labelled(image), photos[image.id])

    def stored(self, dataset: Dataset, images: Sequence[int]) -> list[Picture]:
        dataset = self.model.checkpoint.view(dataset)
        return [
            Picture(dataset.images[i].id, dataset.stored(i), None, dataset.images[i].references)
            for i in images
        ]

    def __call__(self, pictures: Iterable[Picture], request: Request = USUAL) -> list[Prediction]:
        return list(self.predict(pictures, request))

    def predict(self, pictures: Iterable[Picture], request: Request = USUAL) -> Iterator[Prediction]:
        """A batch at a time. Pictures that lack a thing in the plan are left out, unless all do."""
        self.check(request)
        model, steered = self.model, self._steered(pictures, request)
        while batch := list(islice(steered, EVALUATION_BATCH)):
            with model.computing():
                found = model.method.caption([model], batch, request)
            for picture, results in zip(batch, found, strict=True):
                named = [replace(own, image=picture.id, spellings=request.spellings) for own in results]
                yield Prediction(picture, named)

    def cased(self, caption: Caption) -> Caption:
        """With its capitals and full stop."""
        spellings = {**self.model.checkpoint.spellings, **caption.spellings}
        return replace(caption, caption=as_sentence(caption.caption, spellings))

    def _steered(self, pictures: Iterable[Picture], request: Request) -> Iterator[Picture]:
        said, faults, fitted = set[str](), list[NotThere](), False
        for picture in pictures:
            try:
                with without_repeats(said):
                    steered = self.model.method.steer(self.model, self._searchable(picture), request)
            except NotThere as fault:
                faults.append(fault)
            else:
                fitted = True
                yield steered
            while fitted and faults:
                say(f"Skipped: {faults.pop(0)}")
        if faults:
            raise faults[0]

    def draw(self, picture: Picture, caption: Caption, request: Request = USUAL) -> Panel:
        panel = self.model.method.draw(self.model, picture, caption)
        return replace(panel, steered=bool(request.plan or request.phrases))

    @cached_property
    def backbone(self) -> Backbone:
        kind = self.model.checkpoint.reads
        if (backbone := catalogue.for_kind(kind)) is None:
            raise InputError(
                f"{self.model.name} was trained on features from {kind}, so it cannot read photos. "
                "Caption a stored image with --data and --image, or train on features from `extract`."
            )
        return backbone

    def _labelled(self, image: ImageFeatures) -> ImageFeatures:
        tagger = self.model.checkpoint.tagger
        return tagger.label(image) if tagger else image

    def _searchable(self, picture: Picture) -> Picture:
        return (
            picture if picture.photo is None else replace(picture, look_for=partial(self._look_for, picture))
        )

    def _look_for(self, picture: Picture, thing: str) -> ImageFeatures | None:
        assert picture.photo is not None
        if not hasattr(self.backbone, "look_for"):
            return None
        region, score = self.backbone.look_for(read_photo(picture.photo), thing)
        if score < PRESENT:
            return None
        say(f"{picture.id}: no label matches {thing!r}, but the detector sees it, scoring {score:.2f} of 1.")
        return self._labelled(region)
