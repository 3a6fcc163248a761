"""Where a plan's words are in a photo, whether they are there at all, and which word is at a place.

Shapes: Q names, P patches.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.data.oracle import RegionFinder
from captionplan.models.captions import Caption, Picture, PlanStep, in_pixels, region_step
from captionplan.models.method import Method
from captionplan.models.wordplan.bank import load_bank
from captionplan.models.wordplan.cues import word_vectors
from captionplan.models.wordplan.network import WordPlan
from captionplan.text.lexicon import singular
from captionplan.text.tokens import tokenize
from captionplan.vision.locator import Locator, Sightings, centres, overlap

LONGEST_NAME = 3  # words
OFFERED = 5  # names, for a place
MOST_OF_A_KIND = 4


class Locating:
    """One model's. A name is in the singular, and has a vector from the locator, the planner or the bank."""

    def __init__(self, model: Method[WordPlan], locator: Locator) -> None:
        self.model, self.locator, self.settings = model, locator, model.config.locating
        self.taught = {" ".join(map(singular, tokenize(name))): row for row, name in enumerate(locator.names)}
        library = model.network.planner.library
        self.columns = {word: i for i, word in enumerate(model.vocabulary.text(library.words.tolist()))}
        self.is_thing = dict(zip(self.columns, library.things[library.words].tolist(), strict=True))

    def mentions(self, words: Sequence[str]) -> Iterator[tuple[str, range]]:
        """The names that the locator was taught, taking the longest at each word: "hot dog" is no dog."""
        lemmas, start = list(map(singular, words)), 0
        while start < len(lemmas):
            for end in range(min(start + LONGEST_NAME, len(lemmas)), start, -1):
                if (name := " ".join(lemmas[start:end])) in self.taught:
                    yield name, range(start, end)
                    break
            start = end

    def find(self, picture: Picture, names: Sequence[str]) -> Sightings:
        """Each name is looked for once in a picture, however often it is asked for."""
        known = picture.notes.setdefault(self.model.checkpoint.id, {})
        if new := [name for name in dict.fromkeys(names) if name not in known]:
            vectors = torch.stack([self._vector(name).float().cpu() for name in new])
            found = self.locator.find(torch.from_numpy(picture.regions.patches), vectors)
            known.update(zip(new, zip(*found, strict=True), strict=True))
        return Sightings(*map(torch.stack, zip(*(known[name] for name in names), strict=True)))

    def _vector(self, name: str) -> Tensor:
        network = self.model.network
        if name in self.taught:
            return self.locator.vectors[self.taught[name]]
        if name in self.columns:
            return network.planner.tower.vectors[self.columns[name]]
        if network.config.names_things and name in (bank := load_bank(network.config.naming.bank)).rows:
            return bank.vector(bank.rows[name])
        return word_vectors(self.model.checkpoint.kind, [name], network.tuning.prompt)[0]

    # As evidence

    def doubts(self, picture: Picture, captions: Sequence[Sequence[str]]) -> tuple[Tensor, Tensor]:
        """For each caption, how far its things fall short of being found, and of being as many as it says."""
        named = [
            (row, name, words[span[-1]] != singular(words[span[-1]]))
            for row, words in enumerate(captions)
            for name, span in self.mentions(words)
        ]
        doubts = torch.zeros(2, len(captions))
        if named:
            rows, names, plural = zip(*named, strict=True)
            found, least = self.find(picture, names), self.model.network.picking.found_from
            unfound = (least / found.present.sigmoid()).log().clamp(min=0)
            miscounted = (found.several.sigmoid() - torch.tensor(plural).float()).abs().sub(0.5).clamp(min=0)
            doubts.index_add_(1, torch.tensor(rows), torch.stack([unfound, miscounted]))
        return doubts[0], doubts[1]

    def tempered(self, picture: Picture, likely: Tensor) -> Tensor:
        """The plan words' probabilities, lowered for the things that would be planned and cannot be found."""
        picking, words = self.model.network.picking, list(self.columns)
        columns = (likely > picking.min_probability).nonzero()[:, 0].tolist()
        # "dog" may stand for a hot dog, which is likely only if "hot" is too.
        offered = {singular(words[column]) for column in columns}
        parts = {
            word
            for name in self.taught
            if " " in name and offered >= set(name.split())
            for word in name.split()
        }
        columns = [
            i for i in columns if singular(words[i]) in self.taught and singular(words[i]) not in parts
        ]
        if not columns:
            return likely
        present = self.find(picture, [singular(words[i]) for i in columns]).present.sigmoid()
        factors = torch.ones_like(likely)
        factors[columns] = (present / picking.found_from).clamp(max=1).to(likely)
        return likely * factors

    # From a word to its place

    def placed(self, picture: Picture, made: Caption) -> Caption:
        """A plural's box is the one around all of its things. A step that has a box keeps it."""
        names = {
            at: name for at, step in enumerate(made.plan) if not step.box and (name := self._name(step, made))
        }
        if not names:
            return made
        found, plan = self.find(picture, list(names.values())), list(made.plan)
        for at, boxes, shares, present in zip(names, *found.best(MOST_OF_A_KIND), found.present, strict=True):
            last = plan[at].words[-1]
            kept = (
                boxes[shares >= self.settings.one_of_several * shares[0]]
                if last != singular(last)
                else boxes[:1]
            )
            if present.sigmoid() >= self.settings.shown_from:
                box = [*kept[:, :2].amin(dim=0).tolist(), *kept[:, 2:].amax(dim=0).tolist()]
                plan[at] = replace(plan[at], box=in_pixels(picture.regions, box))
        return replace(made, plan=plan)

    def _name(self, step: PlanStep, made: Caption) -> str | None:
        """Of the thing that a step stands for in its caption. "hot" in "hot dog", or "running", is none."""
        last, words = step.words[-1], made.words
        if step.label in (" ".join(tokenize(name)) for name in made.names):
            return step.label
        for name, span in self.mentions(words):
            if last in words[span.start : span.stop]:
                is_head = words[span[-1]] == last or not any(
                    words[span[-1]] in own.words for own in made.plan
                )
                return name if is_head else None
        is_new = last not in self.model.vocabulary.words and not last.endswith(("ing", "ed", "ly"))
        return last if is_new or self.is_thing.get(last) else None

    # From a place to its word

    def at(self, picture: Picture, place: Sequence[float]) -> list[PlanStep]:
        """The likeliest things at a point, or in a box. They come from a shortlist of the planner's words."""
        names, vectors, columns = self._nameable
        settings, patches = self.settings, torch.from_numpy(picture.regions.patches)
        with self.model.computing():
            likely = (
                self.model.network.planner(self.model.regions([picture.regions]))[0].float().sigmoid().cpu()
            )
        likely = (likely[columns].amin(dim=1) + 1e-4).log()
        box = torch.tensor([*place[:2], *place[-2:]])
        spread = ((box[2:] - box[:2]) / 5).clamp(min=0.5 * len(patches) ** -0.5)
        near = (-(((centres(len(patches)) - (box[:2] + box[2:]) / 2) / spread) ** 2).sum(dim=1) / 2).softmax(
            dim=0
        )
        first = settings.likeness_weight * (self.locator.likeness(patches, vectors) @ near) + likely
        chosen = first.topk(min(settings.shortlist, len(names))).indices

        found = self.find(picture, [names[i] for i in chosen.tolist()])
        here = found.scores.log_softmax(dim=1) + (near + 1e-30).log()
        boxes = (here.softmax(dim=1)[..., None] * found.boxes).sum(dim=1).clamp(0, 1)
        scores = (
            here.logsumexp(dim=1) + 2 * F.logsigmoid(found.present) + settings.planner_weight * likely[chosen]
        )
        if len(place) == 4:
            scores, boxes = scores + settings.overlap_weight * overlap(boxes, box), box.expand_as(boxes)
        best = scores.argsort(descending=True)[:OFFERED].tolist()
        return [PlanStep(names[chosen[i]], in_pixels(picture.regions, boxes[i].tolist())) for i in best]

    @cached_property
    def _nameable(self) -> tuple[list[str], Tensor, Tensor]:
        """The things made of plan words, their vectors, and [Q, 2] the first and last of those words."""
        things = [word for word, is_one in self.is_thing.items() if is_one and word == singular(word)]
        names = [
            name
            for name in dict.fromkeys([*self.taught, *things])
            if set(name.split()) <= self.columns.keys()
        ]
        names = names or list(self.columns)
        columns = [[self.columns[name.split()[end]] for end in (0, -1)] for name in names]
        return names, torch.stack([self._vector(name).float().cpu() for name in names]), torch.tensor(columns)


def placed_by_labels(model: Method[WordPlan], picture: Picture, made: Caption) -> Caption:
    """For a detector's regions. No two steps get the same one."""
    image, plan = picture.regions, list(made.plan)
    finder, taken = RegionFinder(image), {step.region for step in plan if step.region is not None}
    for at, step in enumerate(plan):
        mentions = [] if step.box else list(model.lexicon.mentions(step.words))
        if mentions and (region := finder.best(mentions[-1].labels, taken)) is not None:
            taken.add(region)
            plan[at] = replace(step, box=region_step(image, region, model.checkpoint.kind).box, region=region)
    return replace(made, plan=plan)
