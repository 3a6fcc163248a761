"""Lists of labels for the detector to look for."""

import re
from pathlib import Path

from captionplan.runtime.errors import InputError
from captionplan.text.files import numbered_lines, unquoted

OBJECTS = Path(__file__).with_name("objects.txt")
ATTRIBUTES = Path(__file__).with_name("attributes.txt")

MAX_LABELS = 20_000


def read_labels(path: Path) -> list[str]:
    """Labels on separate lines, or between commas, semicolons or tabs. `#` starts a comment."""
    labels: dict[str, None] = {}
    for _, line in numbered_lines(path):
        for cell in re.split(r"[,;\t]", unquoted(line).partition("#")[0]):
            if label := " ".join(unquoted(cell.strip()).lower().split()):
                labels[label] = None
        if len(labels) > MAX_LABELS:
            raise InputError(f"{path} has over {MAX_LABELS:,} labels. Keep the commonest.")
    if not labels:
        raise InputError(f"{path} has no labels. Write one a line, such as `dog` or `traffic light`.")
    return list(labels)
