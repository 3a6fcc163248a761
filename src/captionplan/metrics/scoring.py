"""The reported scores, from captions as text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from captionplan.metrics import java
from captionplan.metrics.catalogue import METRICS, make_metric
from captionplan.metrics.metric import Metric, Numbers, Score, ScoredImage, Scores
from captionplan.metrics.overlap import Cider
from captionplan.metrics.sources import NO_SOURCES, Sources
from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say
from captionplan.text.tokens import by_character, is_unsplit

SCORER = "captionplan's tokenizer and metrics, after pycocoevalcap 1.2"
BY_CHARACTER = "scripts without spaces are split by character"


@dataclass(frozen=True)
class Scorecard:
    """Its fields are a record's. Scores are times 100, as in the papers."""

    scores: dict[str, float]
    unavailable: dict[str, str]
    scorer: str
    metrics: list[str]  # those that gave the scores, by their built-in names or as `module:Class`
    lower_is_better: list[str]
    image_scores: dict[str, list[float]]  # of the scores that are a mean of these
    image_weights: dict[str, list[float]]  # where that mean is weighted


class Scorer:
    """Make it before the captions, so that a metric that cannot run is reported before the long work."""

    def __init__(
        self,
        metrics: Sequence[str],
        images: Sequence[ScoredImage],
        sources: Sources = NO_SOURCES,
        split_characters: bool = False,
    ) -> None:
        self.by_character = split_characters
        if split_characters:
            images = [
                replace(image, references=list(map(by_character, image.references))) for image in images
            ]
        self.metrics = {name: make_metric(name) for name in metrics}
        self.images = sources.supply(list(self.metrics.values()), images)
        self.unavailable: dict[str, str] = {}
        for name, metric in self.metrics.items():
            if name in java.METRICS and (reason := java.probe(name)):
                self.unavailable[name] = reason
                say(f"{name} will be left out: {reason}")
            elif prepare := getattr(metric, "prepare", None):
                prepare(self.images)

    def __call__(self, captions: Sequence[str], plans: Sequence[Any] = ()) -> Scorecard:
        return self.card(*self.measured(captions, plans))

    def measured(
        self, captions: Sequence[str], plans: Sequence[Any] = ()
    ) -> tuple[dict[str, Score], dict[str, str]]:
        """The scores by name, and the reason for each metric that could not run.

        `plans` are the captions' own, each as a `ScoredImage` has it.
        """
        images = [
            replace(image, plan=own) for image, own in zip(self.images, plans, strict=False)
        ] or self.images
        if self.by_character:
            captions = list(map(by_character, captions))
        elif any("references" in metric.needs for metric in self.metrics.values()):
            _warn_if_unsplit(captions, self.images)
        if len(captions) == 1 and Cider.name in self.metrics:
            say(
                "Warning: CIDEr-D is meaningless for one image. It weighs words by their rarity among images."
            )
        found, unavailable = dict[str, Score](), dict(self.unavailable)
        for name, metric in self.metrics.items():
            if name in unavailable:
                continue
            try:
                scores = measure(metric, captions, images)
            except java.Unavailable as reason:
                unavailable[name] = str(reason)
                continue
            if twice := scores.keys() & found.keys():
                raise InputError(f"Two of the metrics give a score named {min(twice)}. Rename one.")
            found |= scores
        return found, unavailable

    def card(self, found: Scores, unavailable: dict[str, str]) -> Scorecard:
        ran = [name for name in self.metrics if name not in unavailable]
        means = {name: score for name, score in found.items() if score.is_a_mean}
        return Scorecard(
            scores={name: 100 * float(score.value) for name, score in found.items()},
            unavailable=unavailable,
            scorer=self._credit(ran),
            metrics=ran,
            lower_is_better=[name for name, score in found.items() if score.lower_is_better],
            image_scores={name: as_stored(score.per_image) for name, score in means.items()},
            image_weights={
                name: np.asarray(score.weights, float).tolist()
                for name, score in means.items()
                if score.weights is not None
            },
        )

    def _credit(self, ran: Sequence[str]) -> str:
        parts = [SCORER, BY_CHARACTER] if self.by_character else [SCORER]
        if theirs := [name for name in java.METRICS if name in ran]:
            parts.append(f"{' and '.join(theirs)} from pycocoevalcap")
        for name in ran:
            metric = self.metrics[name]
            if name not in METRICS:
                parts.append(f"{metric.name} from {name}")
            if about := getattr(metric, "about", None):
                parts.append(about)
        return "; ".join(parts)


def _warn_if_unsplit(captions: Sequence[str], images: Sequence[ScoredImage]) -> None:
    references = [image.references[0] for image in images if image.references]
    if unsplit := [
        name for name, own in (("results", captions), ("references", references)) if is_unsplit(own)
    ]:
        say(
            f"Warning: the {' and the '.join(unsplit)} are not split into words, so the scores mean little. "
            "Put spaces between the words, or use `captionplan score --split-characters`."
        )


def measure(metric: Metric, captions: Sequence[str], images: Sequence[ScoredImage]) -> Scores:
    """Call a metric, which may be a user's, and check what it gives."""
    scores = metric(captions, images)
    if not (isinstance(scores, Mapping) and scores and all(isinstance(s, Score) for s in scores.values())):
        raise InputError(f"The metric {metric.name} has to return a dict from each score's name to a Score.")
    for name, score in scores.items():
        lists = [numbers for numbers in (score.per_image, score.weights) if numbers is not None]
        if any(np.shape(numbers) != (len(captions),) for numbers in lists):
            raise InputError(f"{name} has to give one number for each of the {len(captions)} captions.")
        if not all(np.isfinite(np.asarray(numbers, float)).all() for numbers in (score.value, *lists)):
            raise InputError(f"The metric {metric.name} gave a {name} that is not finite.")
    return scores


def cider_of_each(captions: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
    """Each image's CIDEr-D, as a record has it."""
    images = [ScoredImage(i, own) for i, own in enumerate(references)]
    return as_stored(Cider()(captions, images)[Cider.name].per_image)


def as_stored(per_image: Numbers | None) -> list[float]:
    return (100 * np.asarray(per_image, float)).round(2).tolist()
