"""Oracle plans (HS-PLAN, section 3.1.2): the regions that a caption mentions, in its order."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from captionplan.annotate.lexicon import Lexicon, Mention
from captionplan.data.image import RegionLabels, confidence_ranks


class Step(NamedTuple):
    region: int
    mention: Mention


def oracle_plans(
    image: RegionLabels, captions: Sequence[Sequence[str]], lexicon: Lexicon
) -> list[list[Step]]:
    """One plan for each caption. A mention takes the best-scoring region that is not yet taken."""
    ranks = confidence_ranks(image).tolist()
    carriers: dict[int, list[tuple[int, float]]] = defaultdict(list)
    for region, (labels, scores) in enumerate(
        zip(image.object_ids.tolist(), image.object_scores.tolist(), strict=True)
    ):
        for label, score in zip(labels, scores, strict=True):
            carriers[label].append((region, score))

    def plan(words: Sequence[str]) -> list[Step]:
        taken: dict[int, Mention] = {}
        for mention in lexicon.mentions(words):
            offers = [
                (-weight * score, ranks[region], region)
                for label, weight in mention.labels.items()
                for region, score in carriers.get(label, ())
                if region not in taken
            ]
            if offers:
                taken[min(offers)[-1]] = mention
        return [Step(*step) for step in taken.items()]

    return [plan(words) for words in captions]
