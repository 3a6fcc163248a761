"""Oracle plans (HS-PLAN, section 3.1.2), and how much of the captions they cover."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from captionplan.data.dataset import Coverage
from captionplan.runtime.progress import say
from captionplan.text.lexicon import Lexicon, Mention, likely_nouns, singular
from captionplan.vision.image import ImageFeatures, RegionLabels, confidence_ranks

# Oracle plans (HS-PLAN, section 3.1.2): the regions that a caption mentions, in its order.


class Step(NamedTuple):
    region: int
    mention: Mention


class RegionFinder:
    def __init__(self, image: ImageFeatures | RegionLabels) -> None:
        self._ranks = confidence_ranks(image).tolist()
        self._carriers: dict[int, list[tuple[int, float]]] = defaultdict(list)
        for region, (labels, scores) in enumerate(
            zip(image.object_ids.tolist(), image.object_scores.tolist(), strict=True)
        ):
            for label, score in zip(labels, scores, strict=True):
                self._carriers[label].append((region, score))

    def best(self, labels: Mapping[int, float], taken: Container[int]) -> int | None:
        """The best-scoring region that has one of a mention's `labels`, and is not yet taken."""
        offers = [
            (-weight * score, self._ranks[region], region)
            for label, weight in labels.items()
            for region, score in self._carriers.get(label, ())
            if region not in taken
        ]
        return min(offers)[-1] if offers else None


def oracle_plans(
    image: ImageFeatures | RegionLabels, captions: Sequence[Sequence[str]], lexicon: Lexicon
) -> list[list[Step]]:
    """One plan for each caption."""
    finder = RegionFinder(image)

    def plan(words: Sequence[str]) -> list[Step]:
        taken: dict[int, Mention] = {}
        for mention in lexicon.mentions(words):
            if (region := finder.best(mention.labels, taken)) is not None:
                taken[region] = mention
        return [Step(*step) for step in taken.items()]

    return [plan(words) for words in captions]


# How much of the captions the oracle plans cover, and what they miss.

NOUNS_LISTED = 20
LOW = 0.5  # a share of captions with a plan


def measure_coverage(captions: Sequence[Sequence[str]], plans: Sequence[Sequence[Step]]) -> Coverage:
    nouns = likely_nouns(captions)
    unmatched: Counter[str] = Counter()
    for words, plan in zip(captions, plans, strict=True):
        matched = {i for step in plan for i in range(step.mention.start, step.mention.end)}
        unmatched.update(singular(w) for i, w in enumerate(words) if w in nouns and i not in matched)
    return Coverage(
        one_mention=sum(len(plan) >= 1 for plan in plans) / len(plans),
        two_mentions=sum(len(plan) >= 2 for plan in plans) / len(plans),
        mean_mentions=sum(map(len, plans)) / len(plans),
        unmatched_nouns=dict(unmatched.most_common(NOUNS_LISTED)),
    )


def warn_if_low(coverage: Coverage | None) -> None:
    if coverage and coverage.one_mention < LOW:
        say(
            f"Warning: only {coverage.one_mention:.0%} of the training captions name a region's label, "
            "so HS-PLAN has few plans to learn from. Give `extract --labels` or `prepare --synonyms` the "
            "captions' own words, in their language. Word plans need no labels."
        )
