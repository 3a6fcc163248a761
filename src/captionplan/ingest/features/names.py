"""The names that class ids stand for, from lists such as Visual Genome's objects_vocab.txt."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from captionplan.errors import InputError
from captionplan.ingest.labels import MAX_LABELS
from captionplan.ingest.text import MAX_TITLE_LINES, note_title, numbered_lines, unquoted
from captionplan.progress import say

VISUAL_GENOME = {"objects": 1600, "attributes": 400}

_NO_CLASS = re.compile(r"__\w+__|background|no.attribute")
_HEADER = re.compile(r"#.*|(?:(?:class|label|object|attribute|name|vocab)e?s?[ _]?)+")


@dataclass
class Names:
    """Readers of class ids look them up here, and readers of names add theirs."""

    objects: list[str] = field(default_factory=list)
    attributes: list[str] = field(default_factory=list)
    _said: set[str] = field(default_factory=set)

    def note_unnamed(self, path: Path, option: str) -> None:
        if option not in self._said:
            self._said.add(option)
            say(f"{path} has class ids, which are left out: give --{option} {option}_vocab.txt to keep them.")


def read_vocabulary(path: Path, option: str) -> list[str]:
    """A name a line, in the order of the class ids, less the background class that some copies start with."""
    names: list[str] = []
    for number, line in numbered_lines(path):
        name = re.sub(r" *[,;\t] *", ",", unquoted(re.sub(r"^\d+[\t,;:] *(?=\S)", "", line)).lower())
        if number <= MAX_TITLE_LINES and not names and _HEADER.fullmatch(name):
            note_title(path, number, line)
        elif names or not _NO_CLASS.fullmatch(name):
            names.append(name)
        if len(names) > MAX_LABELS:
            raise InputError(f"{path} has over {MAX_LABELS:,} names. Is it the right file?")
    if not names or names[0].startswith(("<", "{")):
        raise InputError(f"{path} is not a list of names, one a line. Download it again.")
    for sort, size in VISUAL_GENOME.items():
        if abs(len(names) - size) <= MAX_TITLE_LINES and (sort, size) != (option, len(names)):
            remedy = (
                "A line more or less would shift every label" if sort == option else f"Give it as --{sort}"
            )
            raise InputError(
                f"{path} has {len(names):,} names, starting with {names[0]!r}, and Visual Genome has "
                f"{size:,} {sort}. {remedy}."
            )
    return names
