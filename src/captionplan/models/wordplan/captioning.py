"""From plans to candidates, and picking the best of those."""

from collections.abc import Callable, Sequence, Set
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from captionplan.data.batch import Regions, padded
from captionplan.data.ragged import Ragged
from captionplan.data.vocabulary import EOS, PAD, UNK
from captionplan.metrics.cider import SIGMA
from captionplan.metrics.ngrams import ORDERS, ngrams, order_of
from captionplan.models.captions import Caption, Picture, PlanStep
from captionplan.models.request import Request, holds
from captionplan.models.search.beam import InOrder, Slot
from captionplan.models.search.decoding import search
from captionplan.models.wordplan.library import Library, Retrieved
from captionplan.models.wordplan.locating import Locating
from captionplan.models.wordplan.planner import Evidence, best_plans
from captionplan.models.wordplan.settings import PickingSettings
from captionplan.models.wordplan.slots import SLOTS
from captionplan.models.wordplan.steering import PlanWords, Rules
from captionplan.models.wordplan.words import first_uses, unpadded
from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say
from captionplan.text.lexicon import singular

if TYPE_CHECKING:
    from captionplan.models.wordplan.method import WordPlanMethod

# Choosing among an image's candidates: minimum Bayes risk, with retrieved captions for references.
# Shapes: B images, C candidates, K retrieved captions, T words, G different n-grams, V vocabulary.


def utilities(
    candidates: Tensor, evidence: Evidence, library: Library, settings: PickingSettings
) -> np.ndarray:
    """[B, C] the CIDEr-D that each of `candidates` [B, C, T] can expect, less the penalties."""
    typed = candidates >= len(library.content)
    known = candidates.masked_fill(typed, EOS)  # a typed word is not in doubt
    probabilities = evidence.probabilities.gather(1, known.flatten(1)).view(known.shape)
    penalties = (
        ((probabilities + library.tuning.doubt_floor) / library.tuning.doubted_below).log().clamp(max=0)
        * library.content[known]
    ).sum(dim=2)
    rows = zip(*(part.cpu().numpy() for part in (candidates, *evidence.retrieved)), strict=True)
    expected = []
    for own, retrieved, weights in rows:
        mutual = agreement(own, own, library.rarity)
        np.fill_diagonal(mutual, 0)
        scores = agreement(own, retrieved, library.rarity)
        expected.append(scores @ weights + settings.mutual * mutual.mean(axis=1))
    broken = library.breaks_off(candidates.masked_fill(typed, UNK))
    return (
        np.stack(expected)
        + (settings.doubt * penalties - library.tuning.broken_penalty * broken).cpu().numpy()
    )


def central(evidence: Evidence, library: Library, count: int) -> tuple[Tensor, np.ndarray]:
    """The nearest retrieved captions [B, C, T], and [B, C] how well each agrees with all but itself."""
    captions, weights = (part.cpu().numpy() for part in evidence.retrieved)
    expected = []
    for own, weight in zip(captions, weights, strict=True):
        scores = agreement(own[:count], own, library.rarity)
        np.fill_diagonal(scores, 0)
        expected.append(scores @ weight)
    return torch.from_numpy(captions[:, :count]), np.stack(expected)


def agreement(
    candidates: np.ndarray, references: np.ndarray, rarity: Callable[[Ragged], np.ndarray]
) -> np.ndarray:
    """[C, K] CIDEr-D against each reference alone, but that a candidate's repeated n-gram matches once."""
    real = [captions > EOS for captions in (candidates, references)]
    words = np.concatenate([candidates[real[0]], references[real[1]]])
    lengths = np.concatenate([own.sum(axis=1) for own in real])
    sentences = Ragged.from_lengths(words, lengths)
    found = ngrams(sentences)
    codes, first, gram = np.unique(found.code, return_index=True, return_inverse=True)
    entries, times = np.unique(found.sentence.astype(np.int64) * len(codes) + gram, return_counts=True)
    sentence, gram = np.divmod(entries, len(codes))

    weights = rarity(sentences)[first][gram]
    cell = sentence * ORDERS + order_of(codes)[gram]
    norms = np.sqrt(np.bincount(cell, (times * weights) ** 2))[cell].clip(min=1e-9)
    count = len(candidates)
    is_ours = sentence < count
    shared = np.unique(gram[is_ours])
    used = np.isin(gram, shared)
    table = np.zeros((len(lengths), len(shared)), np.float32)
    table[sentence[used], np.searchsorted(shared, gram[used])] = (
        np.where(is_ours, 1, times) * weights / norms
    )[used]
    penalty = np.exp((lengths[:count, None] - lengths[count:]) ** 2 / (-2 * SIGMA**2))
    return 10 / ORDERS * (table[:count] @ table[count:].T) * penalty


# Choosing several captions that say different things.


def most_different(contents: Sequence[Set[str]], count: int, most_shared: float) -> list[int]:
    """The places of up to `count` captions, which come best first, as sets of their content words.

    Each is the best that differs from all before it, or else the least like them.
    """
    chosen, nearest = list[int](), [0.0] * len(contents)
    while len(chosen) < count and min(nearest, default=1) < 1:
        place = min(range(len(contents)), key=lambda i: max(nearest[i], most_shared))
        chosen.append(place)
        nearest = [
            max(near, _shared(own, contents[place])) for near, own in zip(nearest, contents, strict=True)
        ]
    return chosen


def _shared(one: Set[str], other: Set[str]) -> float:
    return len(one & other) / len(one | other) if one or other else 1


# Captions from several plans of the model's own, or from one that is given, best first.
# Shapes: B images, R plans, P plans an image, C candidates, M steps, T words.

HYPOTHESES_A_SEARCH = 800

Candidate = tuple[list[int], Sequence[PlanStep]]  # a caption's words, and the plan that it was written for


class Captioning:
    """For one batch of pictures."""

    def __init__(self, model: "WordPlanMethod", pictures: Sequence[Picture], request: Request) -> None:
        self.model, self.pictures, self.request = model, pictures, request
        self.network, self.tuning = model.network, model.network.tuning
        self.picking, self.library = self.network.picking, self.network.planner.library
        self.regions: Regions = model.regions([picture.regions for picture in pictures])
        self.likely = self.network.planner(self.regions).sigmoid()
        self.locating: Locating | None = model.locating if pictures[0].regions.patches is not None else None
        self.words = PlanWords(model, self.regions, self.likely, request)
        self.spare = min(self.tuning.spare * (request.count - 1), self.tuning.most_spare)

    def from_own_plans(self) -> list[list[Caption]]:
        """Nothing constrains the search. With no plan, all the candidates come from one wide beam."""
        count, beam = self.picking.candidates + self.spare, self.model.recipe.decoding.beam
        evidence, plans = self._evidence(), self.network.no_plans(len(self.pictures))[:, None]
        if self.picking.source == "library":
            found, scores = central(evidence, self.library, count)
            return self._ranked([[(unpadded(words), ()) for words in own] for own in found.tolist()], scores)
        if self.network.has_plan:
            captions, weights = evidence.retrieved
            plain = Retrieved(captions.masked_fill(self._restated(captions), PAD), weights)
            plans = best_plans(
                evidence._replace(retrieved=plain),
                -(-count // beam),
                self.picking.min_probability,
                self.tuning,
            )
        each = -(-count // plans.shape[1])
        image = torch.arange(len(plans), device=plans.device).repeat_interleave(plans.shape[1])
        found = self._search(plans.flatten(0, 1), image, each).view(len(plans), plans.shape[1] * each, -1)
        words = self.words.words
        steps = [[[PlanStep(words[i]) for i in unpadded(plan)] for plan in own] for own in plans.tolist()]
        written_for = [[plan for plan in own for _ in range(each)] for own in steps]
        return self._picked(found, written_for, evidence, self.picking.candidates)

    def from_plans(self, constrained: bool, closed: bool = False) -> list[list[Caption]]:
        """If `constrained`, a plan that the network misses is searched for again, held to its words.

        A `closed` plan tells a writer that has learnt such plans to add nothing.
        """
        given: list[Sequence[PlanStep]] = [picture.given for picture in self.pictures]
        if self.request.plan:
            self._warn_of_doubts()
        wanted = [[self.words.id(word) for step in plan for word in step.words] for plan in given]
        plans = self.model.on_device(
            padded([np.array([*own, EOS if closed else PAD]) for own in wanted], PAD)
        )
        usual = max(self.model.recipe.decoding.beam, min(self.tuning.typed_beam, self.picking.candidates))
        found = self._following(given, plans, usual, 1, constrained)
        if self.spare:  # apart, since a wider beam would change the first caption
            more = self._following(given, plans, usual + self.spare, self.request.count, constrained)
            found = torch.cat([found, more], dim=1)
        if closed:  # the picker would favour whatever strays
            strays = (
                self.library.content[found.clamp(max=len(self.library.content) - 1)]
                & (found[..., None] != plans[:, None, None]).all(dim=3)
            ).sum(dim=2)
            candidates = [
                [(unpadded(words), plan) for words in own]
                for own, plan in zip(found.tolist(), given, strict=True)
            ]
            return self._ranked(candidates, -strays.cpu().numpy())
        return self._picked(found, [[plan] * found.shape[1] for plan in given], self._evidence(plans), usual)

    def _following(
        self, given: Sequence[Sequence[PlanStep]], plans: Tensor, count: int, needed: int, constrained: bool
    ) -> Tensor:
        """[B, count, T] for `plans` [B, M]. If `constrained`, those that stray are blank."""
        image = torch.arange(len(plans), device=plans.device)
        found = self._search(plans, image, count)
        for row, plan in enumerate(given if constrained else ()):
            rules = Rules(self.model, self.words, plan, self.likely[row])
            obeys = torch.tensor([rules.allow(unpadded(words)) for words in found[row].tolist()])
            found[row, ~obeys] = PAD
            if obeys.sum() < needed:
                found[row] = self._search(plans[row, None], image[row, None], count, rules.slots())[0]
        return found

    def _warn_of_doubts(self) -> None:
        for image, picture in enumerate(self.pictures):
            if doubted := [repr(step.label) for step in picture.given if self.words.is_doubted(step, image)]:
                say(f"Warning: {picture.id} does not seem to show {' or '.join(doubted)}.")

    def _evidence(self, given: Tensor | None = None) -> Evidence:
        """`given` [B, M] become likely, and each ban's first content word is kept out of all plans."""
        likely = self.likely
        if self.locating and self.picking.unfound:
            likely = torch.stack(list(map(self.locating.tempered, self.pictures, likely)))
        likely = self.library.by_word(likely)
        for ban in self.request.bans:
            first = next(filter(self.words.is_content, ban), "")
            likely[:, self.model.forms.get(singular(first), [])] = 0
        if given is not None:
            known = given.masked_fill(given >= likely.shape[1], PAD)
            likely.scatter_(1, known, likely.gather(1, known).clamp(min=self.tuning.typed_probability))
        return self.network.evidence_for(likely[:, self.library.words], self.regions)

    def _restated(self, captions: Tensor) -> Tensor:
        """[..., T] True for a word that came earlier in another form, as in "two bears and a bear"."""
        roots = self.model.roots
        known = captions.masked_fill(captions >= len(roots), PAD)
        return first_uses(known) & ~first_uses(roots[known])

    def _search(self, plans: Tensor, image: Tensor, count: int, held: Sequence[Slot] = ()) -> Tensor:
        """[R, count, T] for `plans` [R, M]. A search that is `held` to some slots has one row."""
        settings, max_words = self.model.recipe.decoding, self.model.recipe.data.max_words
        width = settings.hypotheses(count)
        rows, ids = max(1, HYPOTHESES_A_SEARCH // width), [picture.regions.id for picture in self.pictures]
        regions, found = self.network.see(self.regions), []
        for own, owners in zip(plans.split(rows), image.split(rows), strict=True):
            memory = self.network.writer.remember(own, regions[owners], self.regions.mask[owners])
            stepper = self.network.stepper(memory, max_words)
            wanted = InOrder([held], stepper.width, stepper.device) if held else None
            banning = self.model.banning(stepper, self.request.bans)
            names = [
                f"{ids[i]} {unpadded(plan)}" for i, plan in zip(owners.tolist(), own.tolist(), strict=True)
            ]
            found.append(search(banning, settings, max_words, count, names, wanted))
        return torch.cat(found)

    def _picked(
        self, found: Tensor, plans: Sequence[Sequence[Sequence[PlanStep]]], evidence: Evidence, usual: int
    ) -> list[list[Caption]]:
        """`found` [B, C, T] were written for `plans`. The first caption is the best of the `usual` first."""
        scores = np.zeros(found.shape[:2])
        if self.picking.candidates > 1:
            scores = self._utilities(found, evidence)
            if self.spare:
                first = self._utilities(found[:, :usual], evidence).argmax(axis=1)
                scores[np.arange(len(scores)), first] = np.inf
        candidates = [
            list(zip(map(unpadded, own), steps, strict=True))
            for own, steps in zip(found.tolist(), plans, strict=True)
        ]
        return self._ranked(candidates, scores)

    def _utilities(self, found: Tensor, evidence: Evidence) -> np.ndarray:
        restated = self._restated(found).any(dim=2).cpu().numpy()
        scores = (
            utilities(found, evidence, self.library, self.picking) - self.tuning.restated_penalty * restated
        )
        if self.locating and (self.picking.unfound or self.picking.miscounted):
            for own, picture, candidates in zip(scores, self.pictures, found.tolist(), strict=True):
                captions = [[self.words.words[i] for i in unpadded(words)] for words in candidates]
                unfound, miscounted = self.locating.doubts(picture, captions)
                own -= (self.picking.unfound * unfound + self.picking.miscounted * miscounted).numpy()
        return scores + self.picking.fluency * self._fluency(found) if self.picking.fluency else scores

    def _fluency(self, found: Tensor) -> np.ndarray:
        """[B, C] with no plan, since a plan can force words together, as in "a stove of a kitchen"."""
        writer, images = self.network.writer, torch.arange(len(found), device=found.device)
        words = found.flatten(0, 1)
        words = words.masked_fill(words >= writer.vocabulary, UNK)
        memory = self.network.remember(self.regions, self.network.no_plans(len(found)), images)
        logits, real = writer(words, images.repeat_interleave(found.shape[1]), memory), words != PAD
        losses = torch.zeros(real.shape, device=real.device)
        losses[real] = F.cross_entropy(logits.float(), words[real], reduction="none")
        return -(losses.sum(dim=1) / real.sum(dim=1).clamp(min=1)).view(found.shape[:2]).cpu().numpy()

    def _ranked(self, candidates: Sequence[Sequence[Candidate]], scores: np.ndarray) -> list[list[Caption]]:
        orders = (-scores).argsort(kind="stable")
        return [
            self._best(image, [candidates[image][i] for i in order]) for image, order in enumerate(orders)
        ]

    def _best(self, image: int, candidates: Sequence[Candidate]) -> list[Caption]:
        picture, bans = self.pictures[image], self.request.bans
        texts = [(self.words.text(words), plan) for words, plan in candidates if words]
        texts = [(text, plan) for text, plan in texts if not any(holds(text.split(), ban) for ban in bans)]
        slots = set(SLOTS.values()) - {step.label for step in picture.given or ()}  # that nothing would fill
        texts = [(text, plan) for text, plan in texts if slots.isdisjoint(text.split())]
        if not texts:
            raise InputError(f"No caption of {picture.id} is left by that plan and those bans. Ask for less.")
        chosen = [0]
        if self.request.count > 1:
            typed = {word for step in self.request.plan for word in step.words}
            contents = [set(filter(self.words.is_content, text.split())) - typed for text, _ in texts]
            chosen = most_different(
                [set(map(singular, own)) for own in contents], self.request.count, self.tuning.most_shared
            )
        if picture.given:
            unsure = any(self.words.is_doubted(step, image) for step in picture.given)
        else:
            unsure = bool(self.likely[image].max() < self.tuning.recognised)
        return [
            Caption(
                picture.regions.id,
                text,
                [self.words.scored_step(step, image) for step in plan],
                unsure=unsure,
            )
            for text, plan in (texts[i] for i in chosen)
        ]
