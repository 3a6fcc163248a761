"""What a person asks of a model besides its usual caption."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Self

from captionplan.models.captions import PlanStep, TypedPlan, read_plan
from captionplan.runtime.errors import InputError
from captionplan.text.files import numbered_lines, unquoted
from captionplan.text.lexicon import singular
from captionplan.text.tokens import tokenize, typed_spellings

MAX_WORDS = 20  # in a typed phrase
MAX_NAMES, MAX_NAME_WORDS = 20_000, 10

_HEADERS = ("name", "names", "word", "words", "label", "labels", "product", "products", "species")

Words = tuple[str, ...]

# The fields that only some methods accept, with their flags and why another model cannot take them.
OPTIONS = {
    "plan": ("--plan", "does not plan, so it cannot follow a typed plan"),
    "plans": ("--plans", "does not plan, so it cannot follow other plans"),
    "unconstrained": ("--unconstrained", "does not plan, so it cannot take --unconstrained"),
    "words": ("--words", "names only the things that it was trained on, so it cannot take --words"),
    "phrases": ("--phrase", "does not join phrases, so it cannot take --phrase"),
    "weights": ("--weight", "does not join phrases, so it cannot take --weight"),
    "phrases_from": ("--phrases-from", "does not join phrases, so it cannot take another run's"),
}


@dataclass(frozen=True)
class Request:
    count: int = 1  # the most captions that an image gets
    oracle: str | None = None  # what the model is given from the references
    plan: list[PlanStep] = field(default_factory=list)
    bans: list[Words] = field(default_factory=list)  # that no caption may hold, in the singular or the plural
    plans: str | None = None  # another way to make plans than the model's own, or a file of them
    unconstrained: bool = False  # whether following a typed plan is left to the network alone
    phrases: list[Words] = field(default_factory=list)  # the whole pool, in place of the classifier's
    weights: list[tuple[Words, float]] = field(default_factory=list)  # for phrases that hold these words
    phrases_from: Path | None = None  # the run whose classifier gives the phrases
    words: list[str] = field(default_factory=list)  # the user's own names of things, as they were typed
    spellings: dict[str, str] = field(default_factory=dict)  # of the words that were typed with capitals

    @classmethod
    def typed(
        cls,
        plan: TypedPlan | None = None,
        phrases: Sequence[str] = (),
        bans: Sequence[str] = (),
        weights: Sequence[str] = (),
        count: int = 1,
        unconstrained: bool = False,
        words: Sequence[str] | Path = (),
    ) -> Self:
        """From options as a person types them."""
        phrases = [phrase for listed in phrases for phrase in _items(listed)]
        if phrases and weights:
            raise InputError("--phrase replaces the phrases that --weight acts on. Give one kind.")
        banned = [_words(text, "--ban") for listed in bans for text in _items(listed)]
        steps = [] if plan is None else read_plan(plan)
        check_unbanned(steps, banned)
        for phrase, ban in product(phrases, banned):
            if holds(tokenize(phrase), ban):
                raise InputError(f"{phrase!r} is a phrase to use, and {' '.join(ban)!r} is banned. Drop one.")
        factors = []
        for listed, factor in map(_weight, weights):
            factors += [(_words(text, "--weight"), factor) for text in _items(listed)]
        parts = [plan] if isinstance(plan, str) else plan or []
        typed = [part.label if isinstance(part, PlanStep) else str(part) for part in parts]
        return cls(
            count=count,
            plan=steps,
            bans=banned,
            unconstrained=unconstrained,
            phrases=list(dict.fromkeys(_words(text, "A phrase") for text in phrases)),
            weights=factors,
            words=own_names(words),
            spellings=typed_spellings([*typed, *phrases]),
        )

    @property
    def options(self) -> list[str]:
        """Those of OPTIONS that it sets."""
        names = [name for name in OPTIONS if getattr(self, name)]
        return ["plan" if name == "plans" and self.plans_file else name for name in names]

    @property
    def plans_file(self) -> Path | None:
        """Where `plans` has a dot or a slash. Any model that takes a typed plan can follow a file's."""
        return Path(self.plans) if self.plans and set(self.plans) & set("./") else None

    def without(self, options: Collection[str]) -> Self:
        return replace(self, **{name: getattr(UNSTEERED, name) for name in options})


UNSTEERED = Request()


def own_names(given: Sequence[str] | Path) -> list[str]:
    """From a list, or a file with one a line. A spreadsheet's one column, with its header, will do."""
    placed: Iterable[tuple[str, str]] = (
        ("--words", name) for name in ([] if isinstance(given, Path) else given)
    )
    if isinstance(given, Path):
        placed = ((f"{given}, line {number}", unquoted(line)) for number, line in numbered_lines(given))
    names: dict[Words, str] = {}
    for place, name in placed:
        if not isinstance(name, str):
            raise InputError(f"{place}: a name is text, not {type(name).__name__}.")
        if name.startswith("# ") or not (names or name.strip(" :").lower() not in _HEADERS):
            continue
        if "\t" in name or not 1 <= len(words := tuple(tokenize(name))) <= MAX_NAME_WORDS:
            raise InputError(f"{place}: give one name of 1 to {MAX_NAME_WORDS} words, not {name[:60]!r}.")
        names.setdefault(words, " ".join(name.split()))
        if len(names) > MAX_NAMES:
            raise InputError(f"{place}: there are over {MAX_NAMES:,} names. Keep the likeliest.")
    if isinstance(given, Path) and not names:
        raise InputError(f"{given} has no names. Write one a line, such as `Labrador retriever`.")
    return list(names.values())


def check_unbanned(plan: Sequence[PlanStep], bans: Sequence[Words]) -> None:
    for step, ban in product(plan, bans):
        if holds(step.words, ban):
            raise InputError(f"{step.label!r} is in the plan, and {' '.join(ban)!r} is banned. Drop one.")


def holds(text: Sequence[str], words: Sequence[str]) -> bool:
    """Whether `text` has `words` in a row. A word also matches its plural."""
    return f" {' '.join(map(singular, words))} " in f" {' '.join(map(singular, text))} "


def _items(listed: str) -> list[str]:
    return listed.strip(", ").split(",")


def _words(text: str, option: str) -> Words:
    if not 1 <= len(words := tokenize(text)) <= MAX_WORDS:
        raise InputError(f'{option} needs from 1 to {MAX_WORDS} words, as in "a dog", not {text[:60]!r}.')
    return tuple(words)


def _weight(text: str) -> tuple[str, float]:
    words, _, number = text.rpartition("=")
    try:
        factor = float(number)
    except ValueError:
        factor = math.nan
    if not 0 <= factor <= 1000:
        raise InputError(f"--weight needs words and a factor from 0 to 1000, as in dog=2.5, not {text!r}.")
    return words, factor
