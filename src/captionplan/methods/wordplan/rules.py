"""What a caption must do to obey a given plan: as a test of one, and as a constraint on the search."""

from collections.abc import Sequence
from itertools import chain, takewhile

from torch import Tensor

from captionplan.annotate.lexicon import singular
from captionplan.decoding.in_order import Slot
from captionplan.methods.base import Method
from captionplan.methods.steps import PlanStep
from captionplan.methods.wordplan.network import WordPlan
from captionplan.methods.wordplan.typed import PlanWords
from captionplan.methods.wordplan.words import follows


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
