"""The models behind the page. Its methods are not safe to call from two threads at once."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from captionplan import shipped
from captionplan.errors import InputError, some
from captionplan.inference.predictor import Model
from captionplan.methods.captions import Caption, Picture
from captionplan.methods.catalogue import METHODS, SHIPPED_MODELS
from captionplan.methods.drawing import box_of
from captionplan.methods.request import Request
from captionplan.methods.steps import PlanStep
from captionplan.preparation.extract import stamp
from captionplan.progress import collected
from captionplan.web.album import Entry
from captionplan.web.schema import Captions, ModelInfo, Models, Phrase, Piece, Place, Steering, Step, Written

PICTURES_KEPT = 500


class Studio:
    def __init__(self, runs: Sequence[Path]) -> None:
        """It offers `runs` and then the shipped models. The first one, and any run, is loaded now."""
        models = list(map(Model, runs or [shipped.path(next(iter(SHIPPED_MODELS)))]))
        self._loaded = {model.name: model for model in models}
        for model in models:
            _ = model.backbone  # a model that cannot read photos is refused before the page opens
        options = {name: model.options for name, model in self._loaded.items()}
        options |= {name: METHODS[name].options for name in SHIPPED_MODELS if name not in options}
        offered = [
            ModelInfo(name=name, takes_plan="plan" in own, takes_phrases="phrases" in own)
            for name, own in options.items()
        ]
        self.models = Models(models=offered, named=len(self._loaded) if runs else 0)
        self.start = runs[0] if runs and not models[0].method.reads_trees else None  # for `finetune`
        self._read = lru_cache(PICTURES_KEPT)(_read)

    def captions(self, entry: Entry, asked: Steering) -> Captions:
        model, picture = self._open(entry, asked.model)
        plan = _typed_plan(asked.plan, len(picture.regions.boxes))
        request = Request.typed(plan or None, asked.phrases, asked.ban, count=asked.count)
        with collected() as notices:
            (predicted,) = model.predict([picture], request)
        written = [_written(model, predicted.picture, made, request) for made in predicted.results]
        return Captions(captions=written, notices=list(dict.fromkeys(notices)))

    def things_at(self, entry: Entry, place: Place) -> list[Step]:
        model, picture = self._open(entry, place.model)
        steps = model.method.things_at(picture, place.x, place.y)
        return [_step(picture, step) for step in steps]

    def _open(self, entry: Entry, wanted: str | None) -> tuple[Model, Picture]:
        names = [info.name for info in self.models.models]
        if (name := wanted or names[0]) not in names:
            raise InputError(f"There is no model {name!r} here. Choose from {some(names, 20)}.")
        if name not in self._loaded:
            self._loaded[name] = Model(shipped.path(name))
        return self._loaded[name], self._read(self._loaded[name], entry, stamp(entry.path))


def _read(model: Model, entry: Entry, _version: object) -> Picture:
    (picture,) = model.read({entry.name: entry.path})
    return picture


def _typed_plan(plan: Sequence[str | Step], regions: int) -> list[str | PlanStep]:
    """A step loses a region that an earlier one has, or that was found only for its word."""
    typed: list[str | PlanStep] = []
    free = set(range(regions))
    for step in plan:
        if isinstance(step, str) or step.region not in free:
            typed.append(step if isinstance(step, str) else PlanStep(step.label))
        else:
            typed.append(PlanStep(step.label, region=step.region))
            free.remove(step.region)
    return typed


def _step(picture: Picture, step: PlanStep) -> Step:
    box, confidence = box_of(picture.regions, step.region), getattr(step, "confidence", None)
    return Step(label=step.label, region=step.region, box=box, confidence=confidence)


def _written(model: Model, picture: Picture, made: Caption, request: Request) -> Written:
    panel = model.draw(picture, made, request)
    planned = range(len(panel.steps))
    return Written(
        caption=made.caption,
        cased=model.cased(made).caption,
        pieces=[Piece(text=text, step=mark if mark in planned else None) for text, mark in panel.words],
        plan=[_step(picture, step) for step in made.plan],
        phrases=[
            Phrase(text=text, probability=None if panel.steered else probability, used=used)
            for text, probability, used in panel.phrases
        ],
        tree=made.tree,
    )
