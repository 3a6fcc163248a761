"""Captions for typed plans. The network reads the regions, and the search is held to the words."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from captionplan.annotate.lexicon import singular
from captionplan.data.batch import Plans
from captionplan.data.image import ImageFeatures
from captionplan.data.vocabulary import SPECIALS, UNK
from captionplan.decoding.in_order import InOrder, Slot
from captionplan.errors import InputError
from captionplan.methods.base import Method
from captionplan.methods.captions import Caption
from captionplan.methods.hsplan.network import HSPlan
from captionplan.methods.request import Request, check_unbanned
from captionplan.methods.steps import MAX_THINGS, PlanStep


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
