"""The metrics, by the names that a user gives."""

import re

from captionplan.metrics.chair import Chair
from captionplan.metrics.grounding import Grounding
from captionplan.metrics.match import Match
from captionplan.metrics.metric import NEEDS, Metric
from captionplan.metrics.overlap import Bleu, Cider, Meteor, RougeL, Spice
from captionplan.runtime.errors import InputError
from captionplan.runtime.plugins import resolve

METRICS: dict[str, type[Metric]] = {
    metric.name: metric for metric in (Bleu, RougeL, Cider, Meteor, Spice, Chair, Match, Grounding)
}
DEFAULT_METRICS = ("BLEU", "ROUGE-L", "CIDEr-D")  # which need neither Java nor torch
# The scores of the metrics that give several. A metric's own name stands for its first one here.
SEVERAL = {
    "BLEU": ("BLEU-4", "BLEU-1", "BLEU-2", "BLEU-3"),
    "CHAIR": ("CHAIR-s", "CHAIR-i"),
    "Grounding": ("Pointing", "IoU-50"),
}


def choose_metrics(names: str | None) -> list[str]:
    """From a list such as "bleu,cider" to the metrics' own names. None is the usual ones."""
    if names is None:
        return list(DEFAULT_METRICS)
    chosen = [metric_of(score_name(name)) for name in re.split(r"[,;\s]+", names.strip(",; "))]
    return list(dict.fromkeys(chosen))


def score_name(name: str) -> str:
    """A built-in score's own spelling, from any other. `module:Class` stays as it is."""
    if ":" in name:
        return name
    spellings = {}
    for metric in METRICS:
        scores = SEVERAL.get(metric, (metric,))
        spellings[_letters(metric.partition("-")[0])] = scores[0]
        spellings |= {_letters(score): score for score in scores}
    spelled = _letters(name)
    if found := spellings.get(spelled) or spellings.get(re.sub(r"[1-4ld]$", "", spelled)):
        return found
    raise InputError(
        f"There is no metric {name!r}. Choose from {', '.join(METRICS)}, or give `your.module:Class`."
    )


def metric_of(score: str) -> str:
    return next((metric for metric, scores in SEVERAL.items() if score in scores), score)


def make_metric(name: str) -> Metric:
    found = resolve("The metric", name, METRICS)
    remedy = "A metric is a class that takes no arguments, and has `name`, `needs` and `__call__`."
    try:
        metric = found()
    except TypeError as error:
        raise InputError(f"The metric {name} cannot be made: {error}. {remedy}") from error
    if not (callable(metric) and isinstance(getattr(metric, "name", None), str) and hasattr(metric, "needs")):
        raise InputError(f"{name} is not a metric. {remedy}")
    if not set(metric.needs) <= set(NEEDS):
        raise InputError(f"The metric {name} needs {metric.needs!r}. Give a set of {', '.join(NEEDS)}.")
    return metric


def _letters(name: str) -> str:
    return re.sub(r"[-_@]", "", name.lower())
