"""Recursive composition (section 3.2): join two phrases of a pool, and again, until one is a caption.

Every image of a batch takes each step together, so that the networks see long lists.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import NamedTuple

from captionplan.decoding.beam import BeamSettings
from captionplan.models.compcap.judge import Judge, Pair
from captionplan.models.compcap.phrase import Phrase, Text, join, log
from captionplan.models.compcap.settings import ComposerSettings

Pool = tuple[Phrase, ...]  # the newest phrase is last
Sides = tuple[Phrase | None, Phrase | None]


class Candidate(NamedTuple):
    phrase: Phrase
    completeness: float


class _Move(NamedTuple):
    pool: Pool  # before it
    made: Phrase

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
    judge: Judge
    settings: ComposerSettings
    beam: BeamSettings
    max_words: int
    use_all: bool = False  # a caption has to hold every starting phrase, however long it gets

    def compose(self, starts: Sequence[Sequence[Phrase]], seeds: Sequence[str]) -> list[list[Candidate]]:
        """Each image's different captions, best first. There is always one."""
        copies = self.beam.beam if self.settings.search == "sample" else 1
        searches = [
            _Search(image, [tuple(phrases)] * copies, random.Random(seed))
            for image, (phrases, seed) in enumerate(zip(starts, seeds, strict=True))
        ]
        self._judge([(search, (phrase,)) for search in searches for phrase in starts[search.image]])
        while live := [search for search in searches if search.pools]:
            pairs = [_pair(s.image, sides) for s in live for pool in s.pools for sides in self._sides(pool)]
            self.judge.connectors(pairs)
            advanced = [(search, move.after()) for search in live for move in self._choose(search)]
            for search in live:
                search.pools = []
            for (search, pool), completeness in zip(advanced, self._judge(advanced), strict=True):
                if not self._ends(pool, completeness):
                    search.pools.append(pool)
        return [self._ranked(search.candidates) for search in searches]

    def _sides(self, pool: Pool) -> Iterator[Sides]:
        yield from permutations(pool, 2)
        if self.settings.edges:
            # Never one edge on top of another, so that every search ends.
            for phrase in pool:
                if phrase.connector is None or (phrase.left and phrase.right):
                    yield from ((phrase, None), (None, phrase))

    def _moves(self, image: int, pool: Pool) -> list[_Move]:
        sides = list(self._sides(pool))
        offers = self.judge.connectors([_pair(image, pair) for pair in sides])
        made = [
            join(left, connector, right, probability)
            for (left, right), connectors in zip(sides, offers, strict=True)
            for connector, probability in connectors
            if connector or (left and right)
        ]
        return [_Move(pool, phrase) for phrase in made if self.use_all or len(phrase.words) <= self.max_words]

    def _choose(self, search: _Search) -> list[_Move]:
        options = [moves for pool in search.pools if (moves := self._moves(search.image, pool))]
        if self.settings.search == "sample":
            return [
                search.rng.choices(moves, [move.made.probability + 1e-30 for move in moves])[0]
                for moves in options
            ]
        chosen: dict[frozenset[Text], _Move] = {}  # two orders of the same merges reach the same pool
        for move in sorted((move for moves in options for move in moves), key=self._promise, reverse=True):
            chosen.setdefault(frozenset(phrase.words for phrase in move.after()), move)
            if len(chosen) == self.beam.beam:
                break
        return list(chosen.values())

    def _promise(self, move: _Move) -> float:
        if self.settings.score == "paper":
            return move.made.total
        composed = [phrase for phrase in move.after() if phrase.connector is not None]
        return self._normalised(sum(p.log_total for p in composed), sum(len(p.words) for p in composed))

    def _judge(self, pools: Sequence[tuple[_Search, Pool]]) -> list[float]:
        """Ask whether each pool's newest phrase is complete, and keep it as a candidate."""
        found = self.judge.completeness([(search.image, pool[-1].words) for search, pool in pools])
        for (search, pool), completeness in zip(pools, found, strict=True):
            search.candidates.append(Candidate(pool[-1], completeness))
        return found

    def _ends(self, pool: Pool, completeness: float) -> bool:
        """The paper stops at a complete phrase. A normalised score can weigh it against a longer one."""
        may_stop = self.settings.score == "paper" or self.settings.search == "sample"
        return may_stop and completeness >= self.settings.complete_at and not (self.use_all and pool[1:])

    def _ranked(self, candidates: list[Candidate]) -> list[Candidate]:
        def rank(candidate: Candidate) -> tuple[int, bool, float]:
            phrase, completeness = candidate
            score = phrase.total
            if self.settings.score == "normalised":
                score = self._normalised(phrase.log_total + log(completeness), len(phrase.words))
            used = sum(1 for _ in phrase.noun_phrases()) if self.use_all else 0
            return used, completeness >= self.settings.complete_at, score

        different: dict[Text, Candidate] = {}
        ranked = sorted(candidates, key=rank, reverse=True)
        for candidate in ranked:
            if rank(candidate)[0] == rank(ranked[0])[0]:
                different.setdefault(candidate.phrase.words, candidate)
        return list(different.values())

    def _normalised(self, log_total: float, words: int) -> float:
        return log_total / words**self.beam.length_penalty


def _pair(image: int, sides: Sides) -> Pair:
    left, right = sides
    return image, left.words if left else (), right.words if right else ()
