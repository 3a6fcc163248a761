"""The Python interface. Its names are imported from `captionplan`, and docs/python.md describes them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, cast

from PIL import Image

from captionplan.data.dataset import Dataset
from captionplan.errors import InputError
from captionplan.evaluation import score_texts
from captionplan.inference.backdrop import backdrop
from captionplan.inference.predictor import Predictor
from captionplan.ingest.photos import Photo, gather_photos, read_photo
from captionplan.methods.captions import Caption, Picture, StartingPhrase
from captionplan.methods.catalogue import method_of, shipped_model
from captionplan.methods.request import Request
from captionplan.methods.steps import PlanStep, TypedPlan
from captionplan.plugins import Trust, trusting
from captionplan.reports.cards import Backdrop, Card, notebook_cell
from captionplan.runs.recipe import load_recipe
from captionplan.settings import MOST_CAPTIONS
from captionplan.training.in_python import as_a_guest, dotted

AnyPath = str | PathLike[str]
AnyImage = AnyPath | Image.Image | int

score = trusting(Trust(everything=True))(score_texts.score)  # only its caller can name code


@dataclass(frozen=True)
class Result:
    """A caption, and how it came about. In a notebook it draws itself."""

    image: str | int
    caption: str
    plan: list[PlanStep]  # its steps, each with `label`, `box` and `region`
    phrases: list[StartingPhrase]  # CompCap's, each with `text`, `probability` and `used`
    tree: dict[str, Any] | None  # CompCap's

    def _repr_html_(self) -> str | None:
        drawing = vars(self).get("_drawing")  # no field, so that `asdict` and `==` leave it out
        return drawing() if callable(drawing) else drawing

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not callable(value)}


class Model:
    """A trained captioner. `load` makes one."""

    def __init__(
        self, predictor: Predictor, trust: Trust, any_shipped: bool = False, changes: Sequence[str] = ()
    ) -> None:
        self._trust = trust  # since its backbone and its search are imported when they are needed
        self._predictor, self._any_shipped, self._changes = predictor, any_shipped, changes
        self._shipped = {predictor.model.path: predictor}
        self._datasets: dict[Path, Dataset] = {}

    def __repr__(self) -> str:
        return f"<captionplan.Model {self._predictor.model.name}>"

    def caption(
        self,
        image: AnyImage | Sequence[AnyImage],
        *,
        data: AnyPath | None = None,
        plan: TypedPlan | None = None,
        phrases: Sequence[str] | None = None,
        ban: Sequence[str] | None = None,
        cased: bool = False,
        skip_bad: bool = False,
    ) -> Any:
        """Caption a photo's file, a PIL image or, with the dataset folder as `data`, a stored image's id.

        One image gives a `Result`, and a list of them, or a folder, gives a list. `plan` is things, region
        numbers or a result's steps, in order. `phrases` are for a model that joins phrases.
        """
        if not (isinstance(image, list | tuple) or (data is None and _is_folder(image))):
            one = cast(AnyImage, image)
            return self.captions(one, 1, data=data, plan=plan, phrases=phrases, ban=ban, cased=cased)[0]
        request = Request.typed(plan, _listed(phrases), _listed(ban))
        predictor = self._able(request, data)
        images = image if isinstance(image, list | tuple) else [image]
        results = []
        with trusting(self._trust):
            for predicted in predictor.predict(self._pictures(predictor, images, data, skip_bad), request):
                # Drawing needs the photo again, and few of a list are ever shown.
                drawing = partial(_draw, predictor, predicted.picture, predicted.results[0], request)
                results.append(_result(predictor, predicted.results[0], cased, drawing))
        return results

    def captions(
        self,
        image: AnyImage,
        count: int,
        *,
        data: AnyPath | None = None,
        plan: TypedPlan | None = None,
        phrases: Sequence[str] | None = None,
        ban: Sequence[str] | None = None,
        cased: bool = False,
    ) -> list[Result]:
        """Like `caption` for one image, with up to `count` results, best first."""
        if count not in range(1, MOST_CAPTIONS + 1):
            raise InputError(f"`count` is from 1 to {MOST_CAPTIONS}, not {count}.")
        if data is None and _is_folder(image):
            raise InputError(f"{image} is a folder, and `captions` takes one photo. `caption` takes folders.")
        request = Request.typed(plan, _listed(phrases), _listed(ban), count=int(count))
        predictor = self._able(request, data)
        with trusting(self._trust):
            (predicted,) = predictor(self._pictures(predictor, [image], data), request)
        behind = backdrop(predicted.picture, predictor.model.checkpoint.kind)
        return [
            _result(predictor, made, cased, _draw(predictor, predicted.picture, made, request, behind))
            for made in predicted.results
        ]

    def _able(self, request: Request, data: AnyPath | None) -> Predictor:
        """If no model was named, another that ships serves what the default cannot."""
        predictor = self._predictor
        if self._any_shipped:
            path = shipped_model(request, None if data is None else self._dataset(data).features.kind)
            if path not in self._shipped:
                with trusting(self._trust):
                    self._shipped[path] = Predictor(path, changes=self._changes)
            predictor = self._shipped[path]
        predictor.check(request)
        return predictor

    def _dataset(self, data: AnyPath) -> Dataset:
        if (folder := Path(data).expanduser().resolve()) not in self._datasets:
            self._datasets[folder] = Dataset.load(folder)
        return self._datasets[folder]

    def _pictures(
        self, predictor: Predictor, images: Sequence[Any], data: AnyPath | None, skip_bad: bool = False
    ) -> Iterable[Picture]:
        if data is not None:
            dataset = self._dataset(data)
            return predictor.stored(dataset, dataset.find(list(map(str, images))))
        named = [pair for image in images for pair in _photos(image)]
        # By number, since a list may have two photos of one name.
        pictures = predictor.read({str(i): photo for i, (_, photo) in enumerate(named)}, skip_bad)
        return (_renamed(picture, named[int(picture.id)][0]) for picture in pictures)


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


def _draw(
    predictor: Predictor, picture: Picture, made: Caption, request: Request, behind: Backdrop | None = None
) -> str:
    behind = behind or backdrop(picture, predictor.model.checkpoint.kind)
    return notebook_cell(Card(str(picture.id), behind, [predictor.draw(picture, made, request)]))


def _result(predictor: Predictor, made: Caption, cased: bool, drawing: str | Callable[[], str]) -> Result:
    text = (predictor.cased(made) if cased else made).caption
    result = Result(made.image, text, made.plan, made.phrases, made.tree)
    vars(result)["_drawing"] = drawing
    return result


def load(
    run: AnyPath | None = None,
    *,
    stage: str | None = None,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    trust_code: bool = False,
) -> Model:
    """A run folder, a checkpoint, or a model that ships: "wordplan" (the default), "hsplan" or "compcap".

    `overrides` change how it searches, as the commands' `--set` does. `trust_code` lets it import the modules
    that the model names, which runs them.
    """
    path, changes = Path(run or shipped_model(stage=stage)).expanduser(), dotted(overrides)
    trust = Trust(trust_code)
    with trusting(trust):
        return Model(Predictor(path, stage, changes), trust, not (run or stage), changes)


def train(
    recipe: AnyPath,
    data: AnyPath,
    run: AnyPath,
    *,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    first: str | None = None,
    through: str | None = None,
    init: AnyPath | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
) -> Model | None:
    """Train a recipe's missing stages on one device, as the `train` command does. `first` is its `--from`.

    Returns the model after the last of them, or None if it cannot write yet.
    Ctrl-C saves and raises KeyboardInterrupt, and the same call then carries on.
    `trust_code` is for an `init` that names modules which the recipe does not.
    """
    from captionplan.training import train as training  # Lightning is slow to import

    paths = {"recipe": recipe, "data": data, "run": run, "init": init or ""}
    for name, path in paths.items():
        if not isinstance(path, str | PathLike):
            raise InputError(f"`{name}` has to be a name or a path, not {type(path).__name__}.")
    data, run = Path(data).expanduser(), Path(run).expanduser()
    start = Path(init).expanduser() if init else None
    trust = Trust(trust_code)
    with as_a_guest(), trusting(trust):
        settings = load_recipe(str(Path(recipe).expanduser()), dotted(overrides), source="`overrides`")
        last = training.train(settings, data, run, through, start, overwrite, first=first)
        if method_of(settings).missing(last.trained_stages):
            return None
        return Model(Predictor(run, last.stage), trust)
