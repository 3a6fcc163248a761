"""The models behind the live page, and what its JSON API takes and gives."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from captionplan import shipped
from captionplan.inference.model import Model
from captionplan.models.captions import Caption, Picture, PlanStep, Pointed, in_fractions
from captionplan.models.catalogue import METHODS, SHIPPED_MODELS
from captionplan.models.request import Request
from captionplan.pages.live.album import Entry
from captionplan.runtime.errors import InputError, flags_as, some
from captionplan.runtime.progress import collected
from captionplan.vision.extract import stamp

# What the JSON API takes and gives. The descriptions go into /openapi.json.

MOST_CAPTIONS, MOST_ITEMS, MOST_LETTERS = 10, 100, 1000

Text = Annotated[str, Field(max_length=200)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class _Asked(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Refusal(BaseModel):
    detail: str = Field(description="What is wrong, and what to do.")


class ModelInfo(BaseModel):
    name: str
    takes_plan: bool
    takes_phrases: bool


class Models(BaseModel):
    models: list[ModelInfo] = Field(description="The first is the default.")
    named: int = Field(description="How many of them were named on the command line.")
    finetune: str = Field(
        default="",
        description="The shell command that learns from corrections.csv, in the server's working folder.",
    )


class PhotoInfo(BaseModel):
    id: str
    name: str
    correction: str = Field(description="The caption that a person gave it, or empty.")


class Correction(_Asked):
    caption: str = Field(max_length=MOST_LETTERS, description="An empty one removes the correction.")


class Change(Correction):
    replaces: list[str] | None = Field(
        None,
        max_length=MOST_ITEMS,
        description="If given, it is refused with 409 unless the stored caption, or empty, is among these.",
    )


class Clash(Refusal):
    stored: str = Field(description="The caption that the photo has.")


class Step(BaseModel):
    label: Text
    region: int | None = Field(None, ge=0, le=100_000, description="Its number in the photo, for this model.")
    box: list[Fraction] | None = Field(
        None, min_length=4, max_length=4, description="Left, top, right and bottom, as fractions."
    )
    confidence: float | None = Field(None, description="That a caption would name it. Never read.")


class About(_Asked):
    photo: Text = Field(description="Its id.")
    model: str | None = Field(None, description="By default the first.")


class Steering(About):
    plan: list[Text | Step] = Field([], max_length=MOST_ITEMS, description="If empty, the model plans.")
    ban: list[Text] = Field([], max_length=MOST_ITEMS, description="Words or phrases to leave out.")
    phrases: list[Text] = Field([], max_length=MOST_ITEMS, description="For a model that joins phrases.")
    count: int = Field(1, ge=1, le=MOST_CAPTIONS, description="The most captions to give.")


class Place(About):
    x: Fraction = Field(description="From the left edge.")
    y: Fraction = Field(description="From the top edge.")
    to: tuple[Fraction, Fraction] | None = Field(
        None, description="For a box, the x and y of its other corner."
    )


class Phrase(BaseModel):
    text: str
    probability: float | None = Field(description="None for one that was typed.")
    used: bool


class Piece(BaseModel):
    text: str
    step: int | None = Field(description="The place in the plan of the step that these words name.")


class Written(BaseModel):
    caption: str
    cased: str = Field(description="The caption with its capitals and full stop.")
    unsure: bool = Field(description="Whether the model takes it for a guess.")
    pieces: list[Piece]
    plan: list[Step]
    phrases: list[Phrase]
    tree: dict[str, Any] | None


class Captions(BaseModel):
    captions: list[Written] = Field(description="Best first.")
    notices: list[str] = Field(description="Such as that the photo does not seem to show a typed word.")


# The models behind the page. Its methods are not safe to call from two threads at once.

PICTURES_KEPT = 500
ON_THE_PAGE = {"--ban": "A ban", "--phrase": "a phrase", "--plan": "a plan", "--words": "your own names"}


class Studio:
    def __init__(self, runs: Sequence[Path], words: Sequence[str] = ()) -> None:
        """It offers `runs` and then the shipped models. The first one, and any run, is loaded now."""
        models = list(map(Model, runs or [shipped.path(next(iter(SHIPPED_MODELS)))]))
        self._loaded = {model.name: model for model in models}
        for model in models:
            _ = model.backbone  # a model that cannot read photos is refused before the page opens
        self._words = list(words)  # for the models that take them, as the first must
        models[0].check(Request(words=self._words))
        options = {name: model.options for name, model in self._loaded.items()}
        options |= {name: METHODS[name].options for name in SHIPPED_MODELS if name not in options}
        offered = [
            ModelInfo(name=name, takes_plan="plan" in own, takes_phrases="phrases" in own)
            for name, own in options.items()
        ]
        self.models = Models(models=offered, named=len(self._loaded) if runs else 0)
        self.start = runs[0] if runs and not models[0].method.reads_trees else None  # for `finetune`
        self.first = models[0]
        self._read = lru_cache(PICTURES_KEPT)(_read)

    def adopt(self, model: Model) -> None:
        """One that was tuned from the first becomes the default. It sees as the first does."""
        if model.method.checkpoint.reads == self.first.method.checkpoint.reads:
            model.backbone = self.first.backbone
        self._loaded[model.name] = model
        info = ModelInfo(name=model.name, takes_plan="plan" in model.options, takes_phrases=False)
        self.models = self.models.model_copy(update={"models": [info, *self.models.models]})

    @flags_as(ON_THE_PAGE)
    def captions(self, entry: Entry, asked: Steering) -> Captions:
        model, picture = self._open(entry, asked.model)
        plan = _typed_plan(asked.plan, len(picture.regions.boxes))
        request = Request.typed(plan or None, asked.phrases, asked.ban, count=asked.count)
        if "words" in model.options:
            request = replace(request, words=self._words)
        with collected() as notices:
            (predicted,) = model.predict([picture], request)
        written = [_written(model, predicted.picture, made, request) for made in predicted.results]
        return Captions(captions=written, notices=list(dict.fromkeys(notices)))

    def things_at(self, entry: Entry, place: Place) -> list[Step]:
        model, picture = self._open(entry, place.model)
        xs, ys = map(sorted, zip((place.x, place.y), place.to or (place.x, place.y), strict=True))
        is_box = xs[0] < xs[1] and ys[0] < ys[1]
        steps = model.method.things_at(
            picture, *((xs[0], ys[0], xs[1], ys[1]) if is_box else (place.x, place.y))
        )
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
        if isinstance(step, str):
            typed.append(step)
        elif step.region not in free:
            typed.append(
                Pointed(step.label, step.box) if step.box and step.region is None else PlanStep(step.label)
            )
        else:
            typed.append(PlanStep(step.label, region=step.region))
            free.remove(step.region)
    return typed


def _step(picture: Picture, step: PlanStep) -> Step:
    box, confidence = in_fractions(picture.regions, step.box), getattr(step, "confidence", None)
    return Step(label=step.label, region=step.region, box=box, confidence=confidence)


def _written(model: Model, picture: Picture, made: Caption, request: Request) -> Written:
    panel = model.draw(picture, made, request)
    planned = range(len(panel.steps))
    return Written(
        caption=made.caption,
        cased=model.cased(made).caption,
        unsure=made.unsure,
        pieces=[Piece(text=text, step=mark if mark in planned else None) for text, mark in panel.words],
        plan=[_step(picture, step) for step in made.plan],
        phrases=[
            Phrase(text=text, probability=None if panel.steered else probability, used=used)
            for text, probability, used in panel.phrases
        ],
        tree=made.tree,
    )
