"""The reported scores, from captions as text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from captionplan.data.tokenizer import tokenize
from captionplan.errors import InputError
from captionplan.metrics import java
from captionplan.metrics.bleu import bleu
from captionplan.metrics.cider import cider_by_image, cider_d
from captionplan.metrics.corpus import Corpus
from captionplan.metrics.rouge import rouge_l
from captionplan.progress import say

USUAL = {"BLEU": bleu, "ROUGE-L": rouge_l, "CIDEr-D": cider_d}
SCORER = "captionplan's tokenizer and metrics, after pycocoevalcap 1.2"


@dataclass(frozen=True)
class Scores:
    scores: dict[str, float]  # times 100, as in the papers
    unavailable: dict[str, str]
    scorer: str


def choose_metrics(names: str | None) -> list[str]:
    """From a list such as "bleu,cider" to the metrics' own names. None is those that need no Java."""
    if names is None:
        return list(USUAL)
    known = [*USUAL, *java.METRICS]
    spellings = {re.sub(r"-.*", "", name.lower()): name for name in known}
    chosen = []
    for name in re.split(r"[,;\s]+", names.strip(",; ")):
        if (found := spellings.get(re.sub(r"[-_@]?(?:[1-4]|l|d)$", "", name.lower()))) is None:
            raise InputError(f"There is no metric {name!r}. Choose from {', '.join(known)}.")
        chosen.append(found)
    return list(dict.fromkeys(chosen))


class Scorer:
    """Make it before the captions, so that a metric that cannot run is reported before the long work."""

    def __init__(self, metrics: Sequence[str]) -> None:
        self.metrics = metrics
        self.unavailable: dict[str, str] = {}
        for name in metrics:
            if name in java.METRICS and (reason := java.probe(name)):
                self.unavailable[name] = reason
                say(f"{name} will be left out: {reason}")

    def __call__(self, captions: Sequence[str], references: Sequence[Sequence[str]]) -> Scores:
        if len(captions) == 1 and "CIDEr-D" in self.metrics:
            say(
                "Warning: CIDEr-D is meaningless for one image. It weighs words by their rarity among images."
            )
        words = [tokenize(caption) for caption in captions]
        truths = [[tokenize(reference) for reference in own] for own in references]
        corpus, scores, unavailable = Corpus.of(words, truths), dict[str, float](), dict(self.unavailable)
        for name in self.metrics:
            if name in USUAL:
                scores |= USUAL[name](corpus)
            elif name not in unavailable:
                try:
                    scores[name] = java.score(name, words, truths)
                except java.Unavailable as reason:
                    unavailable[name] = str(reason)
        theirs = " and ".join(name for name in java.METRICS if name in scores)
        scorer = f"{SCORER}; {theirs} from pycocoevalcap" if theirs else SCORER
        return Scores({name: 100 * value for name, value in scores.items()}, unavailable, scorer)


def image_scores(captions: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, list[float]]:
    """Each image's CIDEr-D, times 100, from which reports draw their intervals."""
    corpus = Corpus.of(list(map(tokenize, captions)), [list(map(tokenize, own)) for own in references])
    return {"CIDEr-D": (100 * cider_by_image(corpus)).round(2).tolist()}
