"""From a plan as a person types it, such as `dog,grass` or `#0,#4`, to the regions of an image."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from captionplan.annotate.lexicon import Lexicon, Mention, Name
from captionplan.annotate.oracle import RegionFinder, oracle_plans
from captionplan.data.features import with_regions
from captionplan.data.image import FeatureKind, ImageFeatures
from captionplan.data.tokenizer import tokenize
from captionplan.errors import InputError, NotThere
from captionplan.methods.base import Method
from captionplan.methods.captions import Lookout, Picture
from captionplan.methods.hsplan.network import HSPlan
from captionplan.methods.steps import MAX_THINGS, PlanStep
from captionplan.progress import say


def with_plan(model: Method[HSPlan], picture: Picture, plan: Sequence[PlanStep]) -> Picture:
    """The picture with the plan's steps as `given`."""
    kind, lexicon = model.checkpoint.kind, model.lexicon
    regions, steps = find_regions(plan, picture.regions, kind, lexicon, picture.look_for)
    for step in steps:
        assert step.region is not None
        label = kind.best_label(regions, step.region)
        if step.words and not lexicon.first_mention(label.split(), step.words):
            say(f"{picture.id}: {step.label!r} is taken to be #{step.region}, whose best label is {label}.")
    return replace(picture, regions=regions, given=steps)


def find_regions(
    plan: Sequence[PlanStep],
    image: ImageFeatures,
    kind: FeatureKind,
    lexicon: Lexicon,
    search: Lookout | None = None,
) -> tuple[ImageFeatures, list[PlanStep]]:
    """The image with any region that `search` had to add, and the steps, each with its words and region."""
    count = len(image.features)
    # A number just past the last was printed for a region that the detector added, and will add again.
    spare = MAX_THINGS if search else 0
    added = range(count, count + spare)
    plan = [PlanStep(step.label) if step.label and step.region in added else step for step in plan]
    taken = {step.region for step in plan if step.region is not None}
    if max(taken, default=0) >= count:
        raise NotThere(f"{image.id} has no region {max(taken)}. It has {_listing(image, kind)}.")
    finder, steps = RegionFinder(image), []
    for step in plan:
        label, region = step.label, step.region
        if region is not None:
            steps.append(replace(step, label=label or " ".join(tokenize(kind.best_label(image, region)))))
            continue
        if mention := _head(step.words, lexicon):
            region = finder.best(mention.labels, taken)
        if region is None and search and (found := search(label)):
            image, region = _holding(image, found)
        if region is None or region in taken:
            again = region is not None or any(earlier.label == label for earlier in steps)
            thing = f"other {label!r}" if again else repr(label)
            how = "was found in" if search else "is among the labels of"
            raise NotThere(f"No {thing} {how} {image.id}. It has {_listing(image, kind)}.")
        taken.add(region)
        steps.append(replace(step, region=region))
    return image, steps


def _head(name: Name, lexicon: Lexicon) -> Mention | None:
    """The label that a name ends in: "dog" in "wet dog", but not in "dog whistle"."""
    mentions = list(lexicon.mentions(name))
    if len(mentions) > 1:
        parts = ",".join(" ".join(name[start:end]) for start, end, _ in mentions)
        raise InputError(f"{' '.join(name)!r} names more than one thing. Keep one, or write {parts}.")
    return mentions[0] if mentions and mentions[0].end == len(name) else None


def _holding(image: ImageFeatures, found: ImageFeatures) -> tuple[ImageFeatures, int]:
    """The image with the found region, which it may have already, and that region's number."""
    (same,) = np.isclose(image.boxes, found.boxes, atol=1e-3).all(axis=1).nonzero()
    return (image, int(same[0])) if len(same) else (with_regions(image, found), len(image.features))


def _listing(image: ImageFeatures, kind: FeatureKind) -> str:
    return ", ".join(f"{kind.best_label(image, i)} #{i}" for i in range(len(image.boxes)))


def reference_plan(image: ImageFeatures, references: Sequence[str], lexicon: Lexicon) -> list[Name]:
    """The first two different things of the first reference that has two with regions, or else nothing."""
    captions = list(map(tokenize, references))
    for words, steps in zip(captions, oracle_plans(image, captions, lexicon), strict=True):
        names = [tuple(words[step.mention.start : step.mention.end]) for step in steps]
        for other in names[1:]:
            if not lexicon.first_mention(names[0], other):
                return [names[0], other]
    return []
