"""A reward, or what chooses the best epoch: one score, or a weighted sum such as {cider: 1, chair-s: 0.5}."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import yaml

from captionplan.metrics import java
from captionplan.metrics.catalogue import METRICS, make_metric, metric_of, score_name
from captionplan.metrics.metric import Metric, Score, ScoredImage
from captionplan.metrics.overlap import Cider
from captionplan.metrics.scoring import measure
from captionplan.metrics.sources import Sources, images_of
from captionplan.runtime.errors import InputError

if TYPE_CHECKING:  # h5py is slow to import
    from captionplan.data.dataset import Dataset

_FORM = 'Give one metric, or weights such as "{cider: 1, chair-s: 0.5}", with a space after each colon.'


@dataclass(frozen=True)
class Term:
    name: str  # the score's own
    weight: float  # negative where lower is better
    score: Score


@dataclass(frozen=True)
class WeightedSum:
    """Higher is better, because a score for which lower is better is subtracted."""

    weights: dict[str, float]  # by a built-in score's own name, or `module:Class`

    @classmethod
    def parse(cls, key: str, choice: object) -> Self:
        """`choice` is a name, a mapping, or a mapping written in YAML. `key` is the recipe's."""
        if isinstance(choice, str):
            try:
                choice = yaml.safe_load(choice) if choice.lstrip().startswith("{") else {choice: 1}
            except yaml.YAMLError as error:
                raise InputError(f"{key} cannot be {choice!r}. {_FORM}") from error
        if not isinstance(choice, Mapping):
            raise InputError(f"{key} cannot be {choice!r}. {_FORM}")
        weights = {}
        for name, written in choice.items():
            weight = _weight(key, name, written)
            try:
                score = score_name(str(name).strip())
            except InputError as error:
                raise InputError(f"{key}: {error}") from error
            if score in weights:
                raise InputError(f"{key} has {score} twice. Keep one.")
            weights[score] = weight
        if not any(weights.values()):
            raise InputError(f"{key} has no metric with a weight above 0. {_FORM}")
        return cls({score: weight for score, weight in sorted(weights.items()) if weight})

    def __str__(self) -> str:
        """One spelling for each sum, which is what a recipe stores and a stage is identified by."""
        spelled = {_spelled(score): weight for score, weight in self.weights.items()}
        if list(spelled.values()) == [1]:
            return next(iter(spelled))
        return yaml.safe_dump(spelled, default_flow_style=True, width=math.inf).strip()

    def without(self, score: str) -> "WeightedSum":
        return WeightedSum({name: weight for name, weight in self.weights.items() if name != score})

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        return {name: make_metric(name) for name in dict.fromkeys(map(metric_of, self.weights))}

    def images(self, dataset: "Dataset", split: str, sources: Sources) -> dict[int, ScoredImage]:
        """A split's images with all that the metrics need, by their places in the dataset."""
        places = dataset.split(split)
        images = sources.supply(list(self.metrics.values()), images_of(dataset, places))
        return dict(zip(places, images, strict=True))

    def prepare(self, images: Sequence[ScoredImage], as_reward: bool = False) -> list[Term]:
        """Before any work. The terms are those of a trial, in which two images get a reference each."""
        for name, metric in self.metrics.items():
            if name in java.METRICS and (reason := java.probe(name)):
                raise InputError(f"{name} cannot run: {reason}")
            if prepare := getattr(metric, "prepare", None):
                prepare(images)
        terms = self.terms([image.references[0] for image in images[:2]], images[:2])
        for term in terms:
            if as_reward and term.score.per_image is None:
                raise InputError(f"{term.name} has no `per_image` scores, so it cannot be a reward.")
        return terms

    def terms(self, captions: Sequence[str], images: Sequence[ScoredImage]) -> list[Term]:
        """Of a user's metric, the score that has its `name` counts, or else its first."""
        try:
            found = {name: measure(metric, captions, images) for name, metric in self.metrics.items()}
        except java.Unavailable as reason:
            raise InputError(f"Java could not score the captions: {reason}") from reason
        terms = []
        for chosen, weight in self.weights.items():
            metric = metric_of(chosen)
            scores = found[metric]
            name = chosen if metric in METRICS else self.metrics[metric].name
            name = name if name in scores else next(iter(scores))
            terms.append(Term(name, -weight if scores[name].lower_is_better else weight, scores[name]))
        return terms

    def per_caption(self, captions: Sequence[str], images: Sequence[ScoredImage]) -> np.ndarray:
        terms = self.terms(captions, images)
        return np.sum([term.weight * np.asarray(term.score.per_image, float) for term in terms], axis=0)


def _weight(key: str, name: object, written: object) -> float:
    try:
        weight = float(str(written))  # YAML reads 1e-2 as text
    except ValueError as error:
        raise InputError(f"{key} gives {name} no number as its weight. {_FORM}") from error
    if not 0 <= weight < math.inf:
        raise InputError(
            f"{key} gives {name} the weight {written}. Weights are 0 or more: a score for which lower is "
            "better, such as CHAIR, is subtracted already."
        )
    return int(weight) if weight.is_integer() else weight


def _spelled(score: str) -> str:
    if score == Cider.name:
        return "cider"
    return score if ":" in score else score.lower()
