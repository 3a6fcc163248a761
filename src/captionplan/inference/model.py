"""`Model`: from photos, or images of a dataset, to captions with their plans or trees."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import InitVar, dataclass, replace
from functools import cached_property, partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, cast

from PIL import Image

from captionplan.data.batching import EVALUATION_BATCH
from captionplan.data.dataset import Dataset
from captionplan.models.captions import Caption, Picture, PlanStep, StartingPhrase, TypedPlan
from captionplan.models.catalogue import shipped_model
from captionplan.models.drawing import Panel
from captionplan.models.request import OPTIONS, UNSTEERED, Request
from captionplan.runtime.errors import InputError, NotThere, bad_paths_refused, flags_as
from captionplan.runtime.hardware import default_device
from captionplan.runtime.plugins import current_trust, trusting
from captionplan.runtime.progress import say, track, without_repeats
from captionplan.runtime.settings import MOST_CAPTIONS
from captionplan.text.tokens import as_sentence
from captionplan.training.loading import backbone_of, load_method
from captionplan.vision.backbone import Backbone, read_features
from captionplan.vision.image import ImageFeatures
from captionplan.vision.photos import Photo, gather_photos, read_photo

AnyPath = str | PathLike[str]
AnyImage = AnyPath | Image.Image | int

PRESENT = 0.05  # the backbone's score from which a typed thing counts as seen. See docs/steering.md
ARGUMENTS = {
    "--plan": "`plan`",
    "--phrase": "`phrases`",
    "--ban": "`ban`",
    "--words": "`words`",
    "--data": "`data`",
    "--trust-code": "`trust_code=True` to `load`",
    "--skip-bad": "`skip_bad=True`",
}


@dataclass(frozen=True)
class Prediction:
    picture: Picture  # with any region that a typed plan added
    results: list[Caption]  # best first


@dataclass(frozen=True)
class Result:
    """A caption, and how it came about. In a notebook it draws itself."""

    image: str | int
    caption: str
    plan: list[PlanStep]  # its steps, each with `label`, `box` and `region`
    phrases: list[StartingPhrase]  # CompCap's, each with `text`, `probability` and `used`
    tree: dict[str, Any] | None  # CompCap's
    unsure: bool = False  # whether the model takes it for a guess
    drawing: InitVar[str | Callable[[], str] | None] = None  # no field, so `asdict` and `==` leave it out

    def __post_init__(self, drawing: str | Callable[[], str] | None) -> None:
        object.__setattr__(self, "_drawing", drawing)

    def _repr_html_(self) -> str | None:
        drawing = getattr(self, "_drawing", None)
        return drawing() if callable(drawing) else drawing

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not callable(value)}


class Model:
    """A trained method, with its backbone once a photo needs that. `captionplan.load` makes one."""

    def __init__(self, run: Path, stage: str | None = None, changes: Sequence[str] = ()) -> None:
        self.method = load_method(run, stage, changes, only_to_caption=True).on(default_device())
        self.method.check_writes()
        self.name, self.kind, self.options = (
            self.method.name,
            self.method.checkpoint.kind,
            self.method.options,
        )
        self._trust = current_trust()  # since its backbone and its search are imported when they are needed
        self._datasets: dict[Path, Dataset] = {}

    def __repr__(self) -> str:
        return f"<captionplan.Model {self.name}>"

    def caption(
        self,
        image: AnyImage | Sequence[AnyImage],
        *,
        data: AnyPath | None = None,
        plan: TypedPlan | None = None,
        phrases: Sequence[str] | None = None,
        ban: Sequence[str] | None = None,
        words: Sequence[str] | AnyPath | None = None,
        cased: bool = True,
        skip_bad: bool = False,
    ) -> Any:
        """Caption a photo's file, a PIL image or, with the dataset folder as `data`, a stored image's id.

        One image gives a `Result`, and a list of them, or a folder, gives a list. `plan` is things, region
        numbers or a result's steps, in order. `phrases` are for a model that joins phrases.
        `words` are your own names of things, as a list or a file. With `cased=False` the caption is plain.
        """
        if not (isinstance(image, list | tuple) or (data is None and _is_folder(image))):
            one = cast(AnyImage, image)
            return self.captions(
                one, 1, data=data, plan=plan, phrases=phrases, ban=ban, words=words, cased=cased
            )[0]
        images = image if isinstance(image, list | tuple) else [image]
        with self._in_python():
            request = self._request(plan, phrases, ban, words)
            predictions = self.predict(self._pictures(images, data, skip_bad), request)
            # Drawing needs the photo again, and few of a list are ever shown.
            return [
                self._result(own.picture, own.results[0], request, cased, later=True) for own in predictions
            ]

    def captions(
        self,
        image: AnyImage,
        count: int,
        *,
        data: AnyPath | None = None,
        plan: TypedPlan | None = None,
        phrases: Sequence[str] | None = None,
        ban: Sequence[str] | None = None,
        words: Sequence[str] | AnyPath | None = None,
        cased: bool = True,
    ) -> list[Result]:
        """Like `caption` for one image, with up to `count` results, best first."""
        if count not in range(1, MOST_CAPTIONS + 1):
            raise InputError(f"`count` is from 1 to {MOST_CAPTIONS}, not {count}.")
        if data is None and _is_folder(image):
            raise InputError(f"{image} is a folder, and `captions` takes one photo. `caption` takes folders.")
        with self._in_python():
            request = self._request(plan, phrases, ban, words, int(count))
            (own,) = self.predict(self._pictures([image], data), request)
            return [self._result(own.picture, made, request, cased) for made in own.results]

    # What the commands and the live page use

    def check(self, request: Request) -> None:
        """Before the backbone is loaded."""
        self.method.checked(request, self.name)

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
        return self.method.pictures(dataset, images)

    def predict(self, pictures: Iterable[Picture], request: Request = UNSTEERED) -> Iterator[Prediction]:
        """A batch at a time. Pictures that lack a thing in the plan are left out, unless all do."""
        self.check(request)
        steered = self._steered(pictures, request)
        while batch := list(islice(steered, EVALUATION_BATCH)):
            with self.method.computing():
                found = self.method.caption(batch, request)
            for picture, results in zip(batch, found, strict=True):
                named = [replace(own, image=picture.id, spellings=request.spellings) for own in results]
                yield Prediction(picture, named)

    def cased(self, caption: Caption) -> Caption:
        """With its capitals and full stop."""
        spellings = {**self.method.checkpoint.spellings, **caption.spellings}
        return replace(caption, caption=as_sentence(caption.caption, spellings, caption.names))

    def _steered(self, pictures: Iterable[Picture], request: Request) -> Iterator[Picture]:
        said, faults, fitted = set[str](), list[NotThere](), False
        for picture in pictures:
            try:
                with without_repeats(said):
                    plan = self.method.with_words(picture, request.plan, request.bans)
                    steered = self.method.steer(self._searchable(picture), replace(request, plan=plan))
            except NotThere as fault:
                faults.append(fault)
            else:
                fitted = True
                yield steered
            while fitted and faults:
                say(f"Skipped: {faults.pop(0)}")
        if faults:
            raise faults[0]

    def draw(self, picture: Picture, caption: Caption, request: Request = UNSTEERED) -> Panel:
        panel = self.method.draw(picture, caption)
        return replace(panel, steered=bool(request.plan or request.phrases))

    @cached_property
    def backbone(self) -> Backbone:
        return backbone_of(self.method)

    def _labelled(self, image: ImageFeatures) -> ImageFeatures:
        tagger = self.method.checkpoint.tagger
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

    # Between Python's arguments and the above

    @contextmanager
    def _in_python(self) -> Iterator[None]:
        with bad_paths_refused(), trusting(self._trust), flags_as(ARGUMENTS):
            yield

    def _request(
        self,
        plan: TypedPlan | None,
        phrases: Sequence[str] | None,
        ban: Sequence[str] | None,
        words: Sequence[str] | AnyPath | None,
        count: int = 1,
    ) -> Request:
        names = Path(words).expanduser() if isinstance(words, str | PathLike) else list(words or ())
        request = Request.typed(plan, _listed(phrases), _listed(ban), count=count, words=names)
        if lacking := [option for option in request.options if option not in self.options]:
            able = shipped_model(Request(**{lacking[0]: getattr(request, lacking[0])})).stem
            raise InputError(
                f'{self.name} {OPTIONS[lacking[0]][1]}. `load("{able}")` gives a model that can.'
            )
        return request

    def _pictures(
        self, images: Sequence[Any], data: AnyPath | None, skip_bad: bool = False
    ) -> Iterable[Picture]:
        if data is not None:
            if (folder := Path(data).expanduser().resolve()) not in self._datasets:
                self._datasets[folder] = Dataset.load(folder)
            return self.stored(self._datasets[folder], self._datasets[folder].find(list(map(str, images))))
        named = [pair for image in images for pair in _photos(image)]
        # By number, since a list may have two photos of one name.
        pictures = self.read({str(i): photo for i, (_, photo) in enumerate(named)}, skip_bad)
        return (_renamed(picture, named[int(picture.id)][0]) for picture in pictures)

    def _result(
        self, picture: Picture, made: Caption, request: Request, cased: bool, later: bool = False
    ) -> Result:
        def drawing() -> str:
            from captionplan.pages.cards import Card, backdrop, notebook_cell

            panel = self.draw(picture, made, request)
            return notebook_cell(Card(str(picture.id), backdrop(picture, self.kind), [panel]))

        text = (self.cased(made) if cased else made).caption
        return Result(
            made.image, text, made.plan, made.phrases, made.tree, made.unsure, drawing if later else drawing()
        )


def _renamed(picture: Picture, name: str) -> Picture:
    return replace(picture, id=name, regions=replace(picture.regions, id=name))


def _listed(texts: Sequence[str] | None) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts or []


def _is_folder(image: object) -> bool:
    return isinstance(image, str | PathLike) and Path(image).expanduser().is_dir()


def _photos(image: object) -> list[tuple[str, Photo]]:
    if isinstance(image, Image.Image):
        return [(str(getattr(image, "filename", "") or "the image"), read_photo(image))]
    if not isinstance(image, str | PathLike):
        raise InputError(
            f"Give a photo's path, a PIL image, or an id with `data`, not {type(image).__name__}."
        )
    found = gather_photos([Path(image).expanduser()])
    return [(name if _is_folder(image) else str(image), photo) for name, photo in found.items()]
