"""Where in the photo each step of a plan is, if it is anywhere in particular."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from captionplan.annotate.oracle import RegionFinder
from captionplan.data.image import ImageFeatures
from captionplan.methods.base import Method
from captionplan.methods.steps import PlanStep, region_step
from captionplan.methods.wordplan.network import WordPlan

THINGS = 5  # that are offered for a window


def things_in(model: Method[WordPlan], image: ImageFeatures, window: int) -> list[PlanStep]:
    """Likely things that match a window better than they match the others."""
    planner, regions = model.network.planner, model.regions([image])
    likely, cosines = planner(regions)[0].sigmoid(), planner.tower.cosines(regions)[0]
    scores = (
        model.network.tuning.lead_weight * (cosines[window] - cosines[1:].median(dim=0).values) + likely.log()
    )
    scores[
        ~planner.library.things[planner.library.words] | (likely < model.network.tuning.least_probability)
    ] = -torch.inf
    best = scores.topk(min(THINGS, int(scores.isfinite().sum()))).indices
    words = model.vocabulary.text(planner.library.words[best].tolist())
    return [replace(region_step(image, window, model.checkpoint.kind), label=word) for word in words]


class Places:
    """One image's. They are shown to people, and the writer does not read them."""

    def __init__(self, model: Method[WordPlan], image: ImageFeatures, ids: dict[str, int]) -> None:
        self.model, self.image, self.ids = model, image, ids
        self.planner = model.network.planner

    def __call__(self, plan: Sequence[PlanStep]) -> list[PlanStep]:
        """No two steps get the same region, and one that has a region keeps it."""
        taken, placed = {step.region for step in plan if step.region is not None}, []
        for step in plan:
            region = step.region
            if region is None:
                find = self._by_tower if self.planner.tower.present else self._by_labels
                region = find(step.words, taken)
            if region is not None:
                taken.add(region)
                step = replace(region_step(self.image, region, self.model.checkpoint.kind), label=step.label)
            placed.append(step)
        return placed

    def _by_tower(self, words: Sequence[str], taken: set[int]) -> int | None:
        library, word = self.planner.library, self.ids.get(words[-1])
        if word is None or word >= len(library.things) or not library.things[word]:
            return None
        if (column := int(library.index.columns[word])) == len(library.words):
            return None
        windows = torch.tensor(self.image.features[1:]).float()
        cosines = (windows * self.planner.tower.vectors[column].cpu()).sum(dim=1) / windows.norm(dim=1)
        above = (cosines - cosines.median()).tolist()
        free = {
            region: lead
            for region, lead in enumerate(above, 1)
            if lead >= library.tuning.margin and region not in taken
        }
        return max(free, key=free.__getitem__, default=None)

    def _by_labels(self, words: Sequence[str], taken: set[int]) -> int | None:
        mentions = list(self.model.lexicon.mentions(words))
        return RegionFinder(self.image).best(mentions[-1].labels, taken) if mentions else None
