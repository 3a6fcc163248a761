"""A file of plans that were made anywhere: JSON, JSON lines or a table, with an image and its `plan`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from captionplan.data.readers.captions import MAX_BYTES, is_json
from captionplan.data.readers.columns import row
from captionplan.data.readers.json_files import as_records, parse_json
from captionplan.data.readers.table import records, top_readings
from captionplan.runtime.errors import InputError
from captionplan.text.files import lines_of, whole_text

IMAGE_NAMES = ("image_id", "image", "file_name", "filename", "image_name", "photo", "id")  # the first found
PLAN_NAMES = ("plan", "plans")
WRAPPERS = ("plans", "results", "predictions", "data")
FORM = 'Write [{"image_id": 1, "plan": ["dog", "grass"]}, ...], or a table headed image_id,plan.'


class PlanRow(NamedTuple):
    place: str  # in the file, for a message
    image: str | int
    plan: Any  # as it was written


def read_plan_rows(path: Path) -> list[PlanRow]:
    if not path.is_file():
        raise InputError(f"There is no file of plans at {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes. Is it a file of plans?")
    entries = _json(path, text) if is_json(text := whole_text(path)) else _table(path, text)
    if not (rows := [_row(place, entry) for place, entry in entries]):
        raise InputError(f"{path} has no plans. {FORM}")
    return rows


def _row(place: str, entry: Any) -> PlanRow:
    named = {_plain(key): value for key, value in entry.items()} if isinstance(entry, dict) else {}
    image, plan = (next((name for name in own if name in named), None) for own in (IMAGE_NAMES, PLAN_NAMES))
    if image is None or plan is None:
        raise InputError(f"{place} has no {'image_id' if image is None else 'plan'}. {FORM}")
    more = [
        own for name, own in named.items() if re.fullmatch(r"plan[._]?\d+", name) and own
    ]  # a step a column
    return PlanRow(place, row(place, named[image], "").image, [named[plan], *more] if more else named[plan])


def _plain(name: str) -> str:
    return re.sub(r"[ -]+", "_", name.strip().lower())


def _json(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    if re.match(r"\s*\{.*\}[ \t]*\n\s*\{", text):
        lines = ((f"{path}, line {n}", line) for n, line in enumerate(text.split("\n"), 1) if line.strip())
        return ((place, parse_json(place, line)) for place, line in lines)
    content = parse_json(str(path), text)
    if isinstance(content, dict):
        content = as_records(content) or next((content[key] for key in WRAPPERS if key in content), content)
    if isinstance(content, dict) and "plan" not in content:
        return ((f"{path}, key {key}", {"image_id": key, "plan": own}) for key, own in content.items())
    listed = content if isinstance(content, list) else [content]
    return ((f"{path}, entry {n}", entry) for n, entry in enumerate(listed, 1))


def _table(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    lines = list(lines_of(path, text))
    for at, separator, header in top_readings(lines):  # noqa: B007
        names = list(map(_plain, header))
        if set(names) & set(IMAGE_NAMES) and set(names) & set(PLAN_NAMES):
            break
    else:
        raise InputError(f"{path} has no header with an image and a plan. {FORM}")
    while not names[-1]:
        names.pop()
    names = [f"{name}.{i}" if name in names[:i] else name for i, name in enumerate(names)]
    image = next(names.index(name) for name in IMAGE_NAMES if name in names)
    for place, _, cells in records(path, lines, at, separator, image):
        own, rest = cells[: len(names) - 1], cells[len(names) - 1 :]
        if any(rest[1:]) and names[-1] not in PLAN_NAMES:
            raise InputError(f"{place} has more cells than the header. Put the plan in quotes.")
        own += [""] * (len(names) - 1 - len(own))
        yield place, dict(zip(names, [*own, ",".join(rest)], strict=True))
