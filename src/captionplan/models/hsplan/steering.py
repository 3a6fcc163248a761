"""Captions from other plans than the pointer's best: typed ones, and several for one image."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein

from captionplan.data.batch import NO_REGION, Plans
from captionplan.data.oracle import RegionFinder, oracle_plans
from captionplan.data.vocabulary import SPECIALS, UNK
from captionplan.models.captions import MAX_THINGS, Caption, Lookout, Picture, PlanStep
from captionplan.models.hsplan.network import HSPlan
from captionplan.models.method import Method
from captionplan.models.request import Request, check_unbanned
from captionplan.models.search.beam import InOrder, Slot
from captionplan.runtime.errors import InputError, NotThere
from captionplan.runtime.progress import say
from captionplan.text.lexicon import Lexicon, Mention, Name, singular
from captionplan.text.tokens import tokenize
from captionplan.vision.features import with_regions
from captionplan.vision.image import FeatureKind, ImageFeatures

# From a plan as a person types it, such as `dog,grass` or `#0,#4`, to the regions of an image.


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


# Captions for typed plans. The network reads the regions, and the search is held to the words.


def held_steps(plan: Sequence[PlanStep]) -> Sequence[PlanStep]:
    """A longer plan orders regions without saying where the mentions end, so only the network reads it."""
    return plan if len(plan) <= MAX_THINGS else []


def as_tensors(plans: Sequence[Sequence[PlanStep]]) -> Plans:
    """One plan for each image of a batch."""
    regions = [np.array([step.region for step in plan], np.int64) for plan in plans]
    return Plans.of(regions, torch.arange(len(plans)))


def follow(
    model: Method[HSPlan],
    images: Sequence[ImageFeatures],
    plans: Sequence[Sequence[PlanStep]],
    request: Request,
) -> list[list[Caption]]:
    """Each image's best captions for its plan."""
    wanted = None
    slots = [list(_slots(held_steps(plan), model)) for plan in plans]
    check_unbanned([step for plan in plans for step in held_steps(plan)], request.bans)
    if any(slots) and not request.unconstrained:
        if max(map(len, slots)) > (most := model.recipe.data.max_words):
            raise InputError(f"The plan has more words than the {most} that this model writes. Shorten it.")
        wanted = InOrder([[slot for _, slot in own] for own in slots], len(model.vocabulary), model.device)
    found = model.write(images, request, as_tensors(plans), wanted)
    return [
        [_as_typed(result, plan, [word for word, slot in own if UNK in slot.words]) for result in results]
        for results, plan, own in zip(found, plans, slots, strict=True)
    ]


def _slots(plan: Sequence[PlanStep], model: Method[HSPlan]) -> Iterator[tuple[str, Slot]]:
    """A singular may be written as a plural. No other word for a thing is written before it."""
    words, forms = model.vocabulary.words, model.forms
    for step, thing in enumerate(plan):
        unsaid = {
            name
            for other in plan[step:]
            for part in (other.words, other.words[-1:])
            for name in model.lexicon.kin(part)
        }
        banned = [i for name in unsaid if len(name) == 1 for i in forms.get(name[0], ())]
        for place, word in enumerate(thing.words):
            inflects = place == len(thing.words) - 1 and word == singular(word)
            known = [i for i in forms.get(singular(word), ()) if inflects or words[i] == word]
            yield word, Slot(known or [UNK], place > 0, banned)


def _as_typed(result: Caption, plan: Sequence[PlanStep], unknown: Sequence[str]) -> Caption:
    """The model writes UNK for a word that it never learned, and knows nothing of how that word begins."""
    typed = iter(unknown)

    def filled(match: re.Match[str]) -> str:
        word = next(typed)
        return f"{'an' if word[0] in 'aeiou' else 'a'} {word}" if match[1] else word

    steps = [replace(step, label=thing.label) for step, thing in zip(result.plan, plan, strict=True)]
    return replace(
        result, caption=re.sub(rf"((?<!\S)an? )?{SPECIALS[UNK]}", filled, " ".join(result.words)), plan=steps
    )


# Several captions for an image, each from another of the pointer's plans.

PLANS_A_CAPTION, MOST_PLANS = 8, 200  # that the pointer's search keeps
NEAR_COPY = 2  # words changed, added or dropped


def varied_captions(
    model: Method[HSPlan], images: Sequence[ImageFeatures], request: Request
) -> list[list[Caption]]:
    """The first of each is the usual caption, and the others have ever less likely plans."""
    count, single = request.count, replace(request, count=1)
    planner, results = model.network, model.write(images, single)
    offers = planner.likeliest_plans(model.regions(images), min(PLANS_A_CAPTION * count, MOST_PLANS))
    others = [
        _other_plans(image, own[0], plans)
        for image, own, plans in zip(images, results, offers.cpu().numpy(), strict=True)
    ]
    while turn := {
        i: plan
        for i, own in enumerate(results)
        if len(own) < count and (plan := next(others[i], None)) is not None
    }:
        plans = Plans.of(list(turn.values()), torch.arange(len(turn)))
        for i, (new,) in zip(turn, model.write([images[i] for i in turn], single, plans), strict=True):
            words = new.words
            if all(Levenshtein.distance(words, old.words) > NEAR_COPY for old in results[i]):
                results[i].append(new)
    return results


def _other_plans(image: ImageFeatures, usual: Caption, plans: np.ndarray) -> Iterator[np.ndarray]:
    """Two plans with the same labels in the same order count as one."""
    labels = image.object_ids[:, 0]
    seen = {(), tuple(labels[step.region] for step in usual.plan)}
    for plan in (padded[padded != NO_REGION] for padded in plans):
        if (said := tuple(labels[plan])) not in seen:
            seen.add(said)
            yield plan
