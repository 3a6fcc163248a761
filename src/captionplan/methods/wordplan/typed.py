"""The words of one batch's plans as ids, typed ones included, and how sure the planner is of each.

Shapes: B images, K typed words that the planner does not score, V vocabulary, W plan words.
"""

import re
from collections.abc import Iterable
from itertools import compress

from torch import Tensor

from captionplan.annotate.lexicon import singular
from captionplan.data.batch import Regions
from captionplan.data.vocabulary import UNK
from captionplan.methods.base import Method
from captionplan.methods.request import Request
from captionplan.methods.steps import PlanStep, ScoredStep
from captionplan.methods.wordplan.network import WordPlan
from captionplan.methods.wordplan.tower import word_vectors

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
