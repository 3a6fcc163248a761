"""Blind pairwise judging (HS-PLAN, Table 2): the page, its key, and what the answers add up to."""

import codecs
import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal, TypeVar

from captionplan.data.readers.columns import NO_FIELDS, Fields
from captionplan.inference.subjects import Subjects
from captionplan.models.request import UNSTEERED
from captionplan.pages.cards import backdrop
from captionplan.pages.gallery import shown_ids
from captionplan.pages.systems import Results, open_systems, predict_with_each
from captionplan.pages.templates import render
from captionplan.runtime.errors import InputError
from captionplan.runtime.privacy import run_names
from captionplan.runtime.progress import say
from captionplan.runtime.storage import Format, check_free, check_shape, fingerprint, write_text
from captionplan.text.tokens import as_text, tokenize

# Blind pairwise judging (HS-PLAN, Table 2): what is stored, and what the answers add up to.

KEY, ANSWERS = Format("key", 1), Format("answers", 1)
KEY_FILE = "key.json"

CRITERIA = {
    "fluency": "Which reads better, with fewer mistakes of grammar?",
    "faithfulness": "Which is truer to the image, naming neither too much nor too little?",
    "coherence": "Which hangs together better, and takes things in a more sensible order?",
}
OUTCOMES = ("win", "lose", "tie")

Choice = Literal["a", "b", "tie"]


@dataclass(frozen=True)
class Pair:
    image: str
    captions: tuple[str, str]  # A and B
    first_is: Literal["a", "b"]  # the side that shows the first run


@dataclass(frozen=True)
class Key:
    """What the judges must not see."""

    comparison: str  # a fingerprint, which their answers repeat
    runs: tuple[str, str]
    pairs: list[Pair]


@dataclass(frozen=True)
class Answers:
    comparison: str
    judge: str
    choices: list[dict[str, Choice]]  # for each pair, by criterion. What was not answered is left out
    saved: str = ""  # the time in ISO 8601 and UTC, where the page noted it

    @property
    def count(self) -> int:
        return sum(map(len, self.choices))


@dataclass(frozen=True)
class Verdict:
    """On one criterion, for the first run against the second."""

    answers: int
    win: float
    lose: float
    tie: float
    kappa: float | None  # Fleiss's. None unless two judges share a pair, and not all answers are alike
    p: float


def verdict(key: Key, judges: Sequence[Answers], criterion: str) -> Verdict | None:
    votes = [
        Counter(_outcome(choice, pair) for judge in judges if (choice := judge.choices[i].get(criterion)))
        for i, pair in enumerate(key.pairs)
    ]
    if not (answers := (total := sum(votes, Counter[str]())).total()):
        return None
    win, lose, tie = (total[outcome] / answers for outcome in OUTCOMES)
    # Judges of one image are not independent, so each image counts once, for the run that more of them chose.
    margins = [own["win"] - own["lose"] for own in votes]
    p = sign_test(sum(margin > 0 for margin in margins), sum(margin < 0 for margin in margins))
    return Verdict(answers, win, lose, tie, fleiss_kappa(votes), p)


def _outcome(choice: Choice, pair: Pair) -> str:
    return "tie" if choice == "tie" else "win" if choice == pair.first_is else "lose"


def sign_test(wins: int, losses: int) -> float:
    """Exact and two-sided."""
    tail = sum(math.comb(wins + losses, k) for k in range(min(wins, losses) + 1))
    return min(1.0, 2 * tail / 2 ** (wins + losses))


def fleiss_kappa(votes: Sequence[Counter[str]]) -> float | None:
    shared = [own for own in votes if own.total() > 1]
    if len(total := sum(shared, Counter[str]())) < 2:
        return None
    agreed = fmean(
        sum(n * (n - 1) for n in own.values()) / (own.total() * (own.total() - 1)) for own in shared
    )
    by_chance = sum((n / total.total()) ** 2 for n in total.values())
    return (agreed - by_chance) / (1 - by_chance)


# `judge`: a blind page on which people compare two runs, and its key.

PAGE_FILE = "judge.html"


def judge(
    runs: tuple[Path, Path],
    subjects: Subjects,
    out: Path,
    count: int,
    seed: int,
    overwrite: bool,
    fields: Fields = NO_FIELDS,
) -> Path:
    check_free(out, [PAGE_FILE, KEY_FILE], overwrite)
    models, subjects = open_systems(runs, subjects, fields)
    made = predict_with_each(models, subjects.sample(count, seed), [UNSTEERED] * 2)
    # Not by the seed alone, or every page would have its sides in one order, which a judge could know.
    chance = random.Random(fingerprint([seed, [own.results[0].caption for both in made for own in both]]))
    swaps = chance.sample([False, True] * -(-len(made) // 2), len(made))  # as near to half as it goes
    pairs, shown, ids = [], [], shown_ids(subjects)
    for (ours, theirs), swap in zip(made, swaps, strict=True):
        a, b = (own.results[0].caption for own in ((theirs, ours) if swap else (ours, theirs)))
        if any(isinstance(system, Results) for system in models):  # capitals would give it away
            a, b = (as_text(" ".join(tokenize(caption))) for caption in (a, b))
        pairs.append(Pair(ids[ours.picture.id], (a, b), "b" if swap else "a"))
        photo = backdrop(ours.picture, models[0].kind).source
        shown.append(((a, b), photo, list(map(as_text, ours.picture.references))))
    first, second = run_names(runs)
    names = (first, second)
    key = Key(fingerprint([names, list(map(asdict, pairs))]), names, pairs)
    if same := sum(pair.captions[0] == pair.captions[1] for pair in pairs):
        say(f"The two captions are the same for {same} of the {len(pairs)} images.")
    page = render(
        "judge.html", pairs=shown, criteria=CRITERIA, stamp=ANSWERS.stamp() | {"comparison": key.comparison}
    )
    KEY.write_json(out / KEY_FILE, asdict(key))
    write_text(out / PAGE_FILE, page)
    say(f"Send the judges the page alone. Keep {out / KEY_FILE} for `captionplan tally`.")
    return out / PAGE_FILE


# `tally`: several judges' answers to win, lose and tie.

T = TypeVar("T")

MAX_BYTES = 10_000_000  # of a key, or of one judge's answers
ALIKE_BY_CHANCE = 10  # two judges may well agree on fewer answers than this


@dataclass(frozen=True)
class Tally:
    runs: tuple[str, str]
    images: int
    judges: list[str]
    criteria: dict[str, Verdict]


def tally(key_path: Path, answer_paths: Sequence[Path]) -> Tally:
    """`key_path` may be the key's folder, and a folder among `answer_paths` stands for its answers."""
    key = _read(key_path / KEY_FILE if key_path.is_dir() else key_path, KEY, Key)
    judges: dict[str, tuple[Path, Answers]] = {}
    for path in dict.fromkeys(file for given in answer_paths for file in _answer_files(given)):
        answers = _read(path, ANSWERS, Answers)
        if answers.comparison != key.comparison or len(answers.choices) != len(key.pairs):
            raise InputError(f"{path} answers another page than that of {key_path}. Give it its own key.")
        if unknown := {name for choices in answers.choices for name in choices} - set(CRITERIA):
            raise InputError(f"{path} has the criterion {min(unknown)!r}. They are {', '.join(CRITERIA)}.")
        if (name := answers.judge.strip().casefold()) in judges:
            raise _twice(judges[name], (path, answers))
        for other, theirs in judges.values():
            if theirs.choices == answers.choices and answers.count >= ALIKE_BY_CHANCE:
                say(f"Warning: {other} and {path} have the same {answers.count} answers. Is one a copy?")
        judges[name] = path, answers
    everyone = [answers for _, answers in judges.values()]
    verdicts = {name: found for name in CRITERIA if (found := verdict(key, everyone, name))}
    if not verdicts:
        raise InputError("Those files hold no answer. Give the files that the judges saved from the page.")
    return Tally(key.runs, len(key.pairs), [answers.judge for answers in everyone], verdicts)


def _twice(*both: tuple[Path, Answers]) -> InputError:
    """A file that does not say when it was saved is taken to be later if it has more answers."""
    timed = all(answers.saved for _, answers in both)
    (old, first), (new, second) = sorted(both, key=lambda own: (own[1].saved * timed, own[1].count))
    later = "was saved later, and has" if timed else "has"
    return InputError(
        f"{old} and {new} are both by {second.judge}. {new} {later} {second.count} answers to the other's "
        f"{first.count}. Keep {new}, and leave out {old}."
    )


def _answer_files(path: Path) -> list[Path]:
    files = sorted(path.glob("[!.]*.[jJ][sS][oO][nN]")) if path.is_dir() else [path]
    return [file for file in files if file.name != KEY_FILE]


def _read(path: Path, form: Format, shape: type[T]) -> T:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} has over {MAX_BYTES:,} bytes. Is it the right file?")
    if not path.read_bytes().removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        wanted = (
            f"the {KEY_FILE} that `judge` wrote" if form is KEY else "a file that a judge saved from the page"
        )
        raise InputError(f"{path} is not a captionplan {form.name} file. Give {wanted}.")
    return check_shape(form.read_json(path), shape, path, strict=False)
