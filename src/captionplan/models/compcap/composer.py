"""Recursive composition (section 3.2): join two phrases of a pool, and again, until one is a caption.

Every image of a batch takes each step together, so that the networks see long lists.
"""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, permutations
from operator import itemgetter
from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from captionplan.data.batch import Regions, padded
from captionplan.data.inventory import Inventory
from captionplan.data.vocabulary import PAD, UNK, Vocabulary
from captionplan.models.compcap.network import CompCap
from captionplan.models.request import holds
from captionplan.models.search.beam import BeamSettings
from captionplan.runtime.settings import bounded
from captionplan.text.trees import Parse

# The `composer` section of a recipe. The beam and the length penalty are in `decoding`.

MAX_PHRASES = 30


@dataclass(frozen=True)
class ComposerSettings:
    # Which noun phrases start in the pool.
    phrases: int = bounded(7, 1, MAX_PHRASES)  # the paper's n
    min_probability: float = bounded(0.2, 0, 1)
    max_similarity: float = bounded(0.98, -1, 1)  # the cosine between two phrases' encodings
    detail: float = bounded(1.0, 1, 100)  # a phrase gives way to one a word longer and this much less likely

    # How they are joined.
    search: Literal["beam", "sample"] = "beam"
    seed: int = bounded(0, 0)  # for sampling
    score: Literal["normalised", "paper"] = "normalised"
    phrase_weight: float = bounded(1.0, 0, 100)  # of noun phrases against connectors, in the normalised score
    connectors: int = bounded(1, 1, 100)  # tried for each pair
    edges: bool = True  # try a prefix or a suffix when no phrase is complete
    complete_at: float = bounded(0.7, 0, 1)


# A phrase in the composer's pool, with the tree that made it.

Text = tuple[str, ...]

_SMALLEST = 1e-30


class Phrase(NamedTuple):
    words: Text
    probability: float  # of a noun phrase, or of the connector that made this one
    total: float  # of the probabilities of all the parts (Eq 2)
    log_total: float  # of their logarithms
    left: "Phrase | None" = None
    connector: Text | None = None  # None for a noun phrase
    right: "Phrase | None" = None

    def noun_phrases(self) -> "Iterator[Phrase]":
        if self.connector is None:
            yield self
        for side in filter(None, (self.left, self.right)):
            yield from side.noun_phrases()


def log(probability: float) -> float:
    return math.log(max(probability, _SMALLEST))


def noun_phrase(words: Text, probability: float) -> Phrase:
    return Phrase(words, probability, probability, log(probability))


def join(left: Phrase | None, connector: Text, right: Phrase | None, probability: float) -> Phrase:
    """With no left phrase the connector is a prefix, and with no right one a suffix."""
    a, b = left or _NOTHING, right or _NOTHING
    total, log_total = a.total + b.total + probability, a.log_total + b.log_total + log(probability)
    return Phrase(a.words + connector + b.words, probability, total, log_total, left, connector, right)


_NOTHING = Phrase((), 1, 0, 0)


# The composer's view of the networks, for one batch of images.
# Questions are asked in lists and answered in one pass. Nothing is encoded or scored twice.

Question = TypeVar("Question")
Answer = TypeVar("Answer")

Seen = tuple[int, Text]  # an image of the batch, and a phrase
Pair = tuple[int, Text, Text]  # and a left and a right phrase, either of which may be empty
Sides = tuple[Phrase | None, Phrase | None]

QUESTIONS_A_PASS = 4096


def pair_of(image: int, sides: Sides) -> Pair:
    left, right = sides
    return image, left.words if left else (), right.words if right else ()


class _Remembered(Generic[Question, Answer]):
    def __init__(self, work_out: Callable[[list[Question]], Iterable[Answer]]) -> None:
        self.work_out = work_out
        self.known: dict[Question, Answer] = {}

    def __call__(self, questions: Sequence[Question]) -> list[Answer]:
        new = [question for question in dict.fromkeys(questions) if question not in self.known]
        for start in range(0, len(new), QUESTIONS_A_PASS):
            some = new[start : start + QUESTIONS_A_PASS]
            self.known.update(zip(some, self.work_out(some), strict=True))
        return [self.known[question] for question in questions]


class PhraseScorer:
    def __init__(
        self, network: CompCap, vocabulary: Vocabulary, inventory: Inventory, regions: Regions, choices: int
    ) -> None:
        """`choices` is how many of a pair's likeliest connectors are offered."""
        self._network, self._device = network, regions.mask.device
        self._ids = {word: i for i, word in enumerate(vocabulary.words) if i > UNK}
        self._texts = [vocabulary.text(words) for words in inventory.connectors]
        self._choices = min(choices, len(self._texts))

        connector, scene = network.connector, network.connector.scene(regions)
        self._as_left = _Remembered(partial(self._read, partial(connector.left, scene)))
        self._as_right = _Remembered(partial(self._read, partial(connector.right, scene)))
        self._completeness = partial(network.completeness, network.completeness.scene(regions))

        self.connectors = _Remembered(self._connect)
        self.completeness = _Remembered(self._complete)

    def encodings(self, phrases: Sequence[Seen]) -> Tensor:
        """[P, 2D] each phrase as both of the C-module's encoders see it."""
        return torch.cat([torch.stack(self._as_left(phrases)), torch.stack(self._as_right(phrases))], dim=1)

    def _connect(self, pairs: list[Pair]) -> list[list[tuple[Text, float]]]:
        """The likeliest connectors. The negative class is never offered: it takes probability from them."""
        left = torch.stack(self._as_left([(image, words) for image, words, _ in pairs]))
        right = torch.stack(self._as_right([(image, words) for image, _, words in pairs]))
        best = self._network.connector(left, right).float().softmax(dim=1)[:, :-1].topk(self._choices)
        return [
            [(self._texts[i], probability) for i, probability in zip(classes, probabilities, strict=True)]
            for classes, probabilities in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        ]

    def _complete(self, phrases: list[Seen]) -> list[float]:
        return self._read(self._completeness, phrases).float().sigmoid().tolist()

    def _read(self, module: Callable[[Tensor, Tensor], Tensor], phrases: list[Seen]) -> Tensor:
        rows = [np.array([self._ids.get(word, UNK) for word in words], np.int64) for _, words in phrases]
        image = torch.tensor([image for image, _ in phrases], device=self._device)
        return module(padded(rows, PAD).to(self._device), image)


Pool = tuple[Phrase, ...]  # the newest phrase is last


class Candidate(NamedTuple):
    phrase: Phrase
    completeness: float


class _Move(NamedTuple):
    pool: Pool  # before it
    made: Phrase
    promise: float  # what a beam ranks it by

    def after(self) -> Pool:
        used = self.made.left, self.made.right
        return (*(p for p in self.pool if p is not used[0] and p is not used[1]), self.made)


@dataclass
class _Search:
    image: int
    pools: list[Pool]
    rng: random.Random
    candidates: list[Candidate] = field(default_factory=list)


@dataclass(frozen=True)
class Composer:
    scorer: PhraseScorer
    settings: ComposerSettings
    beam: BeamSettings
    max_words: int
    use_all: bool = False  # a caption has to hold every starting phrase, however long it gets
    bans: Sequence[Text] = ()

    def compose(self, starts: Sequence[Sequence[Phrase]], seeds: Sequence[str]) -> list[list[Candidate]]:
        """Each image's different captions, best first. There is always one."""
        weight = self.settings.phrase_weight
        copies = self.beam.beam if self.settings.search == "sample" else 1
        pools = [tuple(p._replace(log_total=weight * p.log_total) for p in phrases) for phrases in starts]
        searches = [_Search(i, [pool] * copies, random.Random(seeds[i])) for i, pool in enumerate(pools)]
        self._offer([(search, phrase) for search in searches for phrase in pools[search.image]])
        while live := [search for search in searches if search.pools]:
            self._step(live)
        if self.settings.edges:
            self._try_edges([s for s in searches if not self._complete(self._ranked(s)[0].completeness)])
        return list(map(self._ranked, searches))

    def _step(self, searches: list[_Search]) -> None:
        self.scorer.connectors(  # all at once, and remembered for `_moves`
            [pair_of(s.image, sides) for s in searches for pool in s.pools for sides in permutations(pool, 2)]
        )
        advanced = [(search, move.after()) for search in searches for move in self._choose(search)]
        found = self._offer([(search, pool[-1]) for search, pool in advanced])
        for search in searches:
            search.pools = []
        # The paper stops at a complete phrase. The normalised score can weigh it against longer ones.
        stops = not self.use_all and (self.settings.score == "paper" or self.settings.search == "sample")
        for (search, pool), completeness in zip(advanced, found, strict=True):
            if not (stops and self._complete(completeness)):
                search.pools.append(pool)

    def _try_edges(self, searches: list[_Search]) -> None:
        """Only as a last resort: free to use them, a search makes fragments pass by saying "there is"."""
        tries: list[tuple[_Search, Sides]] = [
            (search, sides)
            for search in searches
            for phrase, _ in self._ranked(search)[: self.beam.beam]
            for sides in ((phrase, None), (None, phrase))
        ]
        self.scorer.connectors([pair_of(search.image, sides) for search, sides in tries])
        self._offer(
            [(search, made) for search, sides in tries for made in self._joins(search.image, [sides])]
        )

    def _joins(self, image: int, pairs: Sequence[Sides]) -> list[Phrase]:
        offers = self.scorer.connectors([pair_of(image, sides) for sides in pairs])
        made = [
            join(left, connector, right, probability)
            for (left, right), connectors in zip(pairs, offers, strict=True)
            for connector, probability in connectors
            if connector or (left and right)
        ]
        if self.bans:
            made = [phrase for phrase in made if not any(holds(phrase.words, ban) for ban in self.bans)]
        return [phrase for phrase in made if self.use_all or len(phrase.words) <= self.max_words]

    def _moves(self, image: int, pool: Pool) -> list[_Move]:
        made = self._joins(image, list(permutations(pool, 2)))
        if self.settings.score == "paper":
            return [_Move(pool, phrase, phrase.total) for phrase in made]
        # All that is composed in the pool counts, or a good join would hide a bad one beside it.
        composed = [phrase for phrase in pool if phrase.connector is not None]
        moves = []
        for phrase in made:
            log_total, words = phrase.log_total, len(phrase.words)
            for other in composed:
                if other is not phrase.left and other is not phrase.right:
                    log_total, words = log_total + other.log_total, words + len(other.words)
            moves.append(_Move(pool, phrase, self._normalised(log_total, words)))
        return moves

    def _choose(self, search: _Search) -> list[_Move]:
        options = [moves for pool in search.pools if (moves := self._moves(search.image, pool))]
        if self.settings.search == "sample":
            return [
                search.rng.choices(moves, [move.made.probability + 1e-30 for move in moves])[0]
                for moves in options
            ]
        chosen: dict[frozenset[Text], _Move] = {}  # two orders of the same merges reach the same pool
        for move in sorted(chain.from_iterable(options), key=lambda move: -move.promise):
            chosen.setdefault(frozenset(phrase.words for phrase in move.after()), move)
            if len(chosen) == self.beam.beam:
                break
        return list(chosen.values())

    def _offer(self, phrases: Sequence[tuple[_Search, Phrase]]) -> list[float]:
        """Ask how complete each phrase is, and keep it as a candidate."""
        found = self.scorer.completeness([(search.image, phrase.words) for search, phrase in phrases])
        for (search, phrase), completeness in zip(phrases, found, strict=True):
            search.candidates.append(Candidate(phrase, completeness))
        return found

    def _complete(self, completeness: float) -> bool:
        return completeness >= self.settings.complete_at

    def _ranked(self, search: _Search) -> list[Candidate]:
        def rank(candidate: Candidate) -> tuple[int, bool, float]:
            phrase, completeness = candidate
            score = phrase.total
            if self.settings.score == "normalised":
                score = self._normalised(phrase.log_total + log(completeness), len(phrase.words))
            used = sum(1 for _ in phrase.noun_phrases()) if self.use_all else 0
            return used, self._complete(completeness), score

        ranked = sorted(((rank(c), c) for c in search.candidates), key=itemgetter(0), reverse=True)
        most_used = ranked[0][0][0]
        different: dict[Text, Candidate] = {}
        for (used, _, _), candidate in ranked:
            if used == most_used:
                different.setdefault(candidate.phrase.words, candidate)
        return list(different.values())

    def _normalised(self, log_total: float, words: int) -> float:
        return log_total / words**self.beam.length_penalty


# Composing in a reference's own order, so that only the connectors are the model's (Table 1, last row).


def replay(references: Sequence[tuple[Text, Parse]], scorer: PhraseScorer) -> list[Phrase]:
    """One caption for each image of the scorer's batch, from the words and the parse of a reference."""
    pools = [
        {tuple(span): noun_phrase(words[span.start : span.end], 1) for span in parse.phrases}
        for words, parse in references
    ]
    for step in range(max(len(parse.merges) for _, parse in references)):
        merges = {i: parse.merges[step] for i, (_, parse) in enumerate(references) if parse.merges[step:]}
        sides = {i: (pools[i].pop(m[:2], None), pools[i].pop(m[2:], None)) for i, m in merges.items()}
        pairs = [pair_of(i, both) for i, both in sides.items()]
        for (i, (left, right)), offers in zip(sides.items(), scorer.connectors(pairs), strict=True):
            connector, probability = offers[0]
            pools[i][merges[i].start, merges[i].end] = join(left, connector, right, probability)
    return [phrase for (phrase,) in map(dict.values, pools)]
