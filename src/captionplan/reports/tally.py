"""`tally`: several judges' answers to win, lose and tie."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from captionplan.data.storage import Format, check_shape
from captionplan.errors import InputError
from captionplan.progress import say
from captionplan.reports.judging import ANSWERS, CRITERIA, KEY, KEY_FILE, Answers, Key, Verdict, verdict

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
