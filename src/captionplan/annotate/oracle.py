"""Oracle plans (HS-PLAN, section 3.1.2): the regions that a caption mentions, in its order."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from captionplan.annotate.lexicon import Lexicon, Mention
from captionplan.data.image import ImageFeatures, RegionLabels, confidence_ranks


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
