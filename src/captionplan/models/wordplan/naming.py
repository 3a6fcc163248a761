"""Captions that can name anything in the bank, and that say less where the planner is out of its depth.

The writer never meets a name. It writes around a slot of the name's kind, which is filled in afterwards.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.models.captions import Caption, Picture, PlanStep, ScoredStep
from captionplan.models.method import Method
from captionplan.models.request import Request, holds
from captionplan.models.wordplan.bank import load_bank
from captionplan.models.wordplan.captioning import Captioning
from captionplan.models.wordplan.cues import word_vectors
from captionplan.models.wordplan.network import WordPlan
from captionplan.models.wordplan.sighting import PHOTO, Name, Sighting
from captionplan.models.wordplan.slots import SLOTS
from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say
from captionplan.text.lexicon import singular
from captionplan.text.tokens import as_text, tokenize
from captionplan.vision.siglip2 import OBJECT_PROMPT

if TYPE_CHECKING:
    from captionplan.models.wordplan.method import WordPlanMethod

# The only words that may join a name in a strange photo. Any other would be the planner's guess at the name.
PEOPLE = ("man", "woman", "person", "boy", "girl", "child")
SETTINGS = """grass water snow sand beach field ocean sky forest tree branch rock ground street road
table plate bowl counter desk shelf floor wall bed couch kitchen""".split()  # noqa: SIM905
DRAWING = "a drawing"


class Naming:
    """For one batch of pictures."""

    def __init__(self, model: "WordPlanMethod", pictures: Sequence[Picture], request: Request) -> None:
        self.model, self.pictures, self.request = model, pictures, request
        self.settings, planner = model.network.config.naming, model.network.planner
        self.bank = load_bank(self.settings.bank)
        self.usual = Captioning(model, pictures, request.without(["plan"]))
        photos = F.normalize(self.usual.regions.features[:, 0].float().cpu(), dim=1)
        with torch.autocast("cpu", enabled=False):
            self.sightings = [Sighting(self.bank, photo, self.settings) for photo in photos]
        scored, library = self.usual.words.scored, planner.library
        self.things = {
            word
            for word, is_one in zip(scored, library.things[library.words].tolist(), strict=True)
            if is_one
        }
        self.rows = torch.tensor([self.bank.rows.get(singular(word), -1) for word in scored])  # -1 for none
        learnt = self.rows[(self.rows >= 0) & planner.probe.probed.cpu()]
        # Photos like those that it was trained on give the probe a few words that it is sure of.
        probed = planner.probe(self.usual.regions).float()
        self.familiar = probed.topk(min(3, probed.shape[1])).values.sum(dim=1).tolist()
        self.strangeness = [
            self.settings.lead_weight * sighting.lead_over(learnt) - own
            for sighting, own in zip(self.sightings, self.familiar, strict=True)
        ]

    def from_own_plans(self) -> list[list[Caption]]:
        return [self._allowed(image, self._revised(image)) for image in range(len(self.pictures))]

    @cached_property
    def _usual_captions(self) -> list[list[Caption]]:
        self._rule_out_animals()
        return self.usual.from_own_plans()

    def from_plans(self, constrained: bool) -> list[list[Caption]]:
        """A typed name that the writer has seldom met goes as a slot. In a strange photo nothing is added."""
        return [self._allowed(image, self._typed(image, constrained)) for image in range(len(self.pictures))]

    def _allowed(self, image: int, found: list[Caption]) -> list[Caption]:
        """The search saw only slots, so a name may have completed a banned phrase, or another caption."""
        kept: dict[str, Caption] = {}
        for made in found:
            if not self._is_banned(made.caption):
                kept.setdefault(made.caption, made)
        if not (kept or self.pictures[image].given):
            left = self._what_is_left(image)
            if not self._is_banned(left.caption):
                return [left]
        if not kept:
            raise InputError(f"No caption of {self.pictures[image].id} is left by those bans. Ask for less.")
        return list(kept.values())[: self.request.count]

    def _rule_out_animals(self) -> None:
        """The planner guesses at an animal from its usual setting, as at a giraffe behind any fence."""
        rows = self.rows.tolist()
        is_animal = torch.tensor([row >= 0 and self.bank.kind(row) in ("animal", "bird") for row in rows])
        for likely, sighting, strangeness in zip(
            self.usual.likely, self.sightings, self.strangeness, strict=True
        ):
            if strangeness > self.settings.animals_checked_from or self.request.bans:
                unseen = is_animal & (sighting.shares[rows] < self.settings.animal_by_bank)
                likely[unseen.to(likely.device) & (likely < self.settings.animal_by_planner)] = 0

    def _revised(self, image: int) -> list[Caption]:
        sighting, settings = self.sightings[image], self.settings
        names = [name for name in sighting.names() if not self._is_banned(name.text)]
        was_taught = self.familiar[image] > settings.taught_from
        if sighting.medium != PHOTO and not was_taught:
            return [self._medium(image, sighting.medium, names)]
        own = self._users_name(sighting)
        names, strangeness = [*filter(None, [own]), *names], self.strangeness[image]
        if strangeness > settings.strange_if_agreed:
            return self._short(image, names)
        usual = self._usual_captions[image]
        agrees = any(_has(usual[0], text) for name in names[:1] for text in (name.text, *name.broader))
        unsure = not agrees and strangeness > settings.unsure_from
        is_strange = not agrees and strangeness > settings.strange_from
        if is_strange or (unsure and not self._is_seen(image, usual[0])):
            return self._short(image, names)
        if self.request.bans and not (usual := [made for made in usual if self._is_seen(image, made)]):
            return self._short(image, [])
        if own or (
            names and names[0].confidence >= settings.sure_from and strangeness > settings.narrowed_from
        ):
            renamed = [narrowed(made, names[0]) for made in usual]
            if own and (own.bare or not renamed[0]):
                return self._short(image, names)
            usual = [new or made for new, made in zip(renamed, usual, strict=True)]
        return [replace(made, unsure=unsure) for made in usual]

    def _medium(self, image: int, medium: str, names: list[Name]) -> Caption:
        made = Caption(self.pictures[image].regions.id, medium)
        if self._is_banned(medium):
            return replace(made, caption="an image")
        if medium == DRAWING and names and names[0].confidence >= self.settings.sure_from:
            slot = SLOTS[names[0].kind]
            return filled(replace(made, caption=f"{medium} of a {slot}", plan=[PlanStep(slot)]), names[:1])
        return made

    def _users_name(self, sighting: Sighting) -> Name | None:
        if not self.request.words:
            return None
        names, vectors = _embedded(self.model, tuple(self.request.words), tuple(self.request.bans))
        return sighting.users_name(names, vectors) if names else None

    def _short(self, image: int, names: list[Name]) -> list[Caption]:
        """Closed plans: the first name with what is surely around it, and then each name alone."""
        if not names:
            return [self._what_is_left(image)]
        said = {word for text in (names[0].text, *names[0].broader) for word in tokenize(text)}
        least = self.settings.context_from
        is_scene = names[0].kind in ("place", "building")
        person = [] if is_scene else self._likeliest(image, PEOPLE, least)
        setting = (
            []
            if is_scene or person
            else self._likeliest(image, [w for w in SETTINGS if w not in said], least)
        )
        plans = [(names[0], [*person, SLOTS[names[0].kind], *setting])] * bool(person or setting)
        plans += [(name, [SLOTS[name.kind]]) for name in names]
        return [
            replace(
                filled(self._closed(image, plan), [name]), unsure=name.confidence < self.settings.sure_from
            )
            for name, plan in plans[: self.request.count + len(self.request.bans)]
        ]

    def _what_is_left(self, image: int) -> Caption:
        """Its subject is banned, so this names the likeliest other thing."""
        self._rule_out_animals()
        rows, image_id = self.bank.rows, self.pictures[image].regions.id
        things = [word for word in sorted(self.things) if word in rows or word in (*SETTINGS, *PEOPLE)]
        for word in self._likeliest(image, things, self.settings.seen_from):
            bare = word != singular(word) or (word in rows and bool(self.bank.bare[rows[word]]))
            name, slot = (
                Name(word, "thing", float(self.usual.words.likely[word][image]), bare),
                SLOTS["thing"],
            )
            return filled(Caption(image_id, f"a {slot}", [PlanStep(slot)], unsure=True), [name])
        return Caption(image_id, PHOTO, unsure=True)

    def _closed(self, image: int, words: list[str]) -> Caption:
        picture = replace(self.pictures[image], given=[PlanStep(word) for word in words])
        request = replace(self.usual.request, count=1)
        return Captioning(self.model, [picture], request).from_plans(True, closed=True)[0][0]

    def _likeliest(self, image: int, words: Sequence[str], least: float) -> list[str]:
        """One of `words`, or none."""
        likely = self.usual.words.likely
        chances = {word: float(likely[word][image]) for word in words if word in likely}
        best = max((w for w in chances if not self._is_banned(w)), key=chances.__getitem__, default=None)
        return [best] if best and chances[best] >= least else []

    def _is_seen(self, image: int, made: Caption) -> bool:
        """The writer makes things up in a strange photo, and where its subject is banned."""
        likely, least = self.usual.words.likely, self.settings.seen_from
        return all(likely[word][image] >= least for word in made.words if word in self.things)

    def _is_banned(self, text: str) -> bool:
        return any(holds(tokenize(text), ban) for ban in self.request.bans)

    def _typed(self, image: int, constrained: bool) -> list[Caption]:
        picture, names, steps = self.pictures[image], list[Name](), []
        for step, name in zip(picture.given, self._typed_names(image), strict=True):
            if name is None:
                steps.append(step)
                continue
            # A plan has each slot once, so a second name of one kind borrows a vaguer one.
            kinds = [name.kind, *["animal"] * (name.kind == "bird"), *SLOTS]
            name = replace(name, kind=next(kind for kind in kinds if all(kind != own.kind for own in names)))
            names.append(name)
            steps.append(replace(step, label=SLOTS[name.kind]))
            if self.request.plan and name.confidence < self.settings.doubted_below:
                say(f"Warning: {picture.id} does not seem to show {step.label!r}.")
        typed = [step for step in steps if step.label not in SLOTS.values()] if self.request.plan else []
        writing = Captioning(self.model, [replace(picture, given=steps)], replace(self.request, plan=typed))
        is_strange = (
            self.strangeness[image] > self.settings.strange_from or self.sightings[image].medium != PHOTO
        )
        unsure = any(name.confidence < self.settings.doubted_below for name in names)
        found = writing.from_plans(constrained, closed=is_strange)[0]
        return [replace(filled(made, names), unsure=unsure or made.unsure) for made in found]

    def _typed_names(self, image: int) -> Iterator[Name | None]:
        """None for a step that is in no need of a slot, or is no one thing that the bank has."""
        usual, sighting = self.usual.words.usual, self.sightings[image]
        own = {tuple(tokenize(text)): text for text in self.request.words}
        for step in self.pictures[image].given:
            if text := own.get(step.words):
                vectors = word_vectors(self.model.checkpoint.kind, [text], OBJECT_PROMPT)
                yield sighting.users_name([text], vectors) or Name(text, "thing", 0)
                continue
            row, is_common = (
                self.bank.rows.get(step.label),
                usual.get(step.label, 0) >= self.settings.common_from,
            )
            is_thing = step.label not in usual or step.label in self.things
            is_bare = row is not None and bool(self.bank.bare[row]) and len(self.pictures[image].given) == 1
            if row is None or (is_common and not is_bare) or not is_thing:
                yield None
            else:
                yield replace(sighting.name(row), text=step.label)


@lru_cache(2)
def _embedded(
    model: Method[WordPlan], names: tuple[str, ...], bans: tuple[Sequence[str], ...]
) -> tuple[list[str], Tensor]:
    kept = [name for name in names if not any(holds(tokenize(name), ban) for ban in bans)]
    return kept, word_vectors(model.checkpoint.kind, kept, OBJECT_PROMPT)


def _has(made: Caption, text: str) -> bool:
    return holds(made.words, tokenize(text))


def narrowed(made: Caption, name: Name) -> Caption | None:
    """With the name in place of a broader one that is a whole noun phrase, such as "a black dog"."""
    if _has(made, name.text):
        return replace(made, names=[name.text])
    for text in name.broader:
        if found := re.search(_PHRASE.format(re.escape(text)), made.caption):
            caption = f"{made.caption[: found.end(1)]} {SLOTS[name.kind]}{made.caption[found.end() :]}"
            plan = [
                replace(step, label=SLOTS[name.kind]) if step.label == text else step
                for step in made.plan
                if step.label in (text, *caption.split())
            ]
            return filled(replace(made, caption=caption, plan=plan), [name])
    return None


_PHRASE = (
    r"\b(an?|the) ((small|large|big|little|black|white|brown|gray|red|blue|green|yellow|orange|and) )*{}"
    r"(?=$| (\w+ing|is|in|on|at|with|and|that|next|perched|parked)\b)"
)


def filled(made: Caption, names: Sequence[Name]) -> Caption:
    caption, plan = made.caption, made.plan
    for name in names:
        slot, text = SLOTS[name.kind], as_text(" ".join(tokenize(name.text)))
        article = "" if name.bare else "an " if _TAKES_AN.match(name.text) else "a "
        caption = re.sub(rf"\ban? (?={slot}\b)", article, caption).replace(slot, text)
        confidence = round(name.confidence, 4)
        plan = [
            ScoredStep(text, own.box, own.region, confidence) if own.label == slot else own for own in plan
        ]
    return replace(made, caption=caption, plan=plan, names=[name.text for name in names])


_TAKES_AN = re.compile(
    r"(?i:(?!uni|uk|ut|ur[ai]|us[aeub]|eu|ew|one\b)[aeiou]|hour|heir)|8|1[18]\b|[FHLMNRSX][A-Z]{0,2}\b"
)
