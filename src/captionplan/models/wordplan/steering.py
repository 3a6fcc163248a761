"""Plans that are given: their words as ids, and the rules for obeying them."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, compress, takewhile

from torch import Tensor

from captionplan.data.batch import Regions
from captionplan.data.vocabulary import UNK
from captionplan.models.captions import PlanStep, ScoredStep
from captionplan.models.method import Method
from captionplan.models.request import Request
from captionplan.models.search.beam import Slot
from captionplan.models.wordplan.cues import word_vectors
from captionplan.models.wordplan.network import WordPlan
from captionplan.models.wordplan.words import follows
from captionplan.text.lexicon import Lexicon, singular
from captionplan.text.tokens import tokenize

# The words of one batch's plans as ids, typed ones included, and how sure the planner is of each.
# Shapes: B images, K typed words that the planner does not score, V vocabulary, W plan words.

ENDINGS = ("ing", "ed", "s")  # that a stand-in shares with its word, so that the sentence fits both


class PlanWords:
    """A typed word that the writer lacks takes the id of the nearest one that it knows: its stand-in.

    With no text tower to find that, it gets an id from V on, which the writer copies.
    """

    def __init__(self, model: Method[WordPlan], regions: Regions, likely: Tensor, request: Request) -> None:
        """`likely` [B, W] are the plan words' probabilities."""
        self.planner = model.network.planner
        self.known = model.vocabulary.words
        self.words = list(self.known)
        self.ids = {word: i for i, word in enumerate(self.known) if i > UNK}
        self.functional = function_words_of(model)
        self.scored = [self.known[i] for i in self.planner.library.words.tolist()]
        self.likely = dict(zip(self.scored, likely.T.cpu(), strict=True))
        self.usual = dict(zip(self.scored, self.planner.library.index.frequency.tolist(), strict=True))

        typed = list(dict.fromkeys(word for step in request.plan for word in step.words))
        unscored = [word for word in typed if word not in self.likely and self.is_content(word)]
        if unscored and self.planner.tower.present:
            vectors = word_vectors(model.checkpoint.kind, unscored, model.network.tuning.prompt)
            found = self.planner.other_words(regions, vectors)
            self.likely |= dict(zip(unscored, found.T.cpu(), strict=True))
            self.usual |= dict.fromkeys(unscored, min(self.usual.values()))
            taken = {singular(word) for words in (typed, *request.bans) for word in words}
            for word, nearness in zip(unscored, self.planner.tower.nearest(vectors), strict=True):
                if word not in self.ids:
                    self._stand_in(word, nearness, taken)

    def _stand_in(self, word: str, nearness: Tensor, taken: set[str]) -> None:
        for other in (self.scored[i] for i in nearness.argsort(descending=True).tolist()):
            if _ending(other) == _ending(word) and singular(other) not in taken:
                taken.add(singular(other))
                self.ids[word] = self.ids[other]
                self.words[self.ids[word]] = word
                return

    def id(self, word: str) -> int:
        if word not in self.ids:
            self.ids[word] = len(self.words)
            self.words.append(word)
        return self.ids[word]

    def is_content(self, word: str) -> bool:
        return word not in self.functional

    def scored_step(self, step: PlanStep, image: int) -> ScoredStep:
        """A step is as sure as its least likely content word. One that cannot be scored counts as 0."""
        chances = (
            float(self.likely[word][image]) if word in self.likely else 0.0
            for word in step.words
            if self.is_content(word)
        )
        return ScoredStep(step.label, step.box, step.region, round(min(chances, default=1.0), 4))

    def is_doubted(self, step: PlanStep, image: int) -> bool:
        """Whether one of its words is unlikely, and less likely than for an average photo."""
        scored = (word for word in step.words if word in self.likely)
        return any(
            self.likely[word][image] < min(self.usual[word], self.planner.library.tuning.sure_enough)
            for word in scored
        )

    def text(self, ids: Iterable[int]) -> str:
        """The writer knows nothing of how a new word begins, so its English article is put right."""
        ids = [i for i in ids if i != UNK]
        text = " ".join(self.words[i] for i in ids)
        for word in (self.words[i] for i in ids if self._is_new(i)):
            article = "an" if word[0] in "aeiou" else "a"
            text = re.sub(rf"(?<!\S)an?(?= {re.escape(word)}(?!\S))", article, text)
        return text

    def _is_new(self, word: int) -> bool:
        return word >= len(self.known) or self.words[word] != self.known[word]


def function_words_of(model: Method[WordPlan]) -> set[str]:
    content = model.network.planner.library.content
    return set(compress(model.vocabulary.words, (~content).tolist()))


def _ending(word: str) -> str:
    return next((ending for ending in ENDINGS if word.endswith(ending) and not word.endswith("ss")), "")


# What a caption must do to obey a given plan: as a test of one, and as a constraint on the search.


class Rules:
    """The steps come in order, and no other form of a step's word comes before it.

    Nor does an unlikely thing open the caption. Given "grass, zebra", the writer takes it that the subject
    was left out of the plan, and would invent one: "a giraffe in the grass with a zebra".
    """

    def __init__(
        self, model: Method[WordPlan], words: PlanWords, plan: Sequence[PlanStep], likely: Tensor
    ) -> None:
        """`likely` are the plan words' probabilities for this image."""
        self.forms, self.words, self.plan = model.forms, words, plan
        self.wanted = [word for step in plan for word in step.words]
        library = model.network.planner.library
        unlikely = library.things & (library.by_word(likely[None])[0] < library.tuning.seen)
        self.unseen = set(unlikely.nonzero()[:, 0].tolist())

    def allow(self, caption: Sequence[int]) -> bool:
        if not self.wanted:
            return True
        written, first = [self.words.words[i] for i in caption], self.words.id(self.wanted[0])
        return (
            all(f" {' '.join(step.words)} " in f" {' '.join(written)} " for step in self.plan)
            and follows(self.wanted, written)
            and follows(list(map(singular, self.wanted)), list(map(singular, written)))
            and self.unseen.isdisjoint(takewhile(lambda word: word != first, caption))
        )

    def slots(self) -> list[Slot]:
        at_once = [place > 0 for step in self.plan for place in range(len(step.words))]
        ids = list(map(self.words.id, self.wanted))
        forms = [[i, *self.forms.get(singular(word), [])] for i, word in zip(ids, self.wanted, strict=True)]
        return [
            Slot([i], at_once[number], list(chain(() if number else self.unseen, *forms[number:])))
            for number, i in enumerate(ids)
        ]


# The plans that can be given from an image's references.


def reference_words(references: list[str], functional: Collection[str], most: int) -> list[PlanStep]:
    """The first reference's content words."""
    words = dict.fromkeys(tokenize(references[0]))
    return [PlanStep(word) for word in words if word[0].isalpha() and word not in functional][:most]


def typed_pair(references: list[str], lexicon: Lexicon) -> list[PlanStep]:
    """The first two different things of the first reference that names two, or else nothing."""
    for words in map(tokenize, references):
        names = [words[start:end] for start, end, _ in lexicon.mentions(words)]
        for other in names[1:]:
            if not lexicon.first_mention(names[0], other):
                return [PlanStep(" ".join(name)) for name in (names[0], other)]
    return []
