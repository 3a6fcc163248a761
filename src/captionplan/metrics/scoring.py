"""The reported scores, from captions as text."""

from collections.abc import Sequence

from torchmetrics import Metric

from captionplan.data.tokenizer import tokenize
from captionplan.errors import InputError
from captionplan.metrics.bleu import Bleu
from captionplan.metrics.cider import CiderD
from captionplan.metrics.rouge import RougeL

METRICS: dict[str, type[Metric]] = {"BLEU": Bleu, "ROUGE-L": RougeL, "CIDEr-D": CiderD}
SCORER = "captionplan's tokenizer and metrics, after pycocoevalcap 1.2"


def choose_metrics(names: str | None) -> list[str]:
    """From a list such as "bleu,cider" to keys of METRICS. None is all of them."""
    if names is None:
        return list(METRICS)
    keys = {key.lower().partition("-")[0]: key for key in METRICS}
    chosen = []
    for name in names.split(","):
        if (key := keys.get(name.strip().lower().rstrip("1234").replace("_", "-").partition("-")[0])) is None:
            raise InputError(f"There is no metric {name.strip()!r}. Choose from {', '.join(METRICS)}.")
        chosen.append(key)
    return chosen


def score(
    captions: Sequence[str], references: Sequence[Sequence[str]], metrics: Sequence[str]
) -> dict[str, float]:
    """Scores times 100, as in the papers."""
    words = [tokenize(caption) for caption in captions]
    truths = [[tokenize(reference) for reference in group] for group in references]
    scores: dict[str, float] = {}
    for name in metrics:
        metric = METRICS[name]()
        metric.update(words, truths)
        scores |= {key: 100 * value.item() for key, value in metric.compute().items()}
    return scores
