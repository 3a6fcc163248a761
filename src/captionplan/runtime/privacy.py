"""What is made to be passed on must not say where its maker's files lie: a path names people and projects."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

_ROOT = r"(?:file:/*|~\w*|[A-Za-z]:|\.\.|\\)?[/\\](?=[^\s/\\])"
_WHOLE = re.compile(rf"{_ROOT}(?:.*[/\\](?=.))?")
# Inside a sentence, a space is taken for part of a folder's name only if a separator soon follows.
_WITHIN = re.compile(rf"(?<![^\s=,'\"(\[]){_ROOT}(?:[^\s/\\]+(?: [^\s/\\]+){{0,4}}[/\\](?=\S))*")


def without_paths(values: Any) -> Any:
    """Plain values, where each absolute path has a tag for its folders: `<3fa2>/words.txt`.

    The tag keeps two files of one name apart.
    """
    if isinstance(values, Mapping):
        return {without_paths(key): without_paths(value) for key, value in values.items()}
    if isinstance(values, list | tuple):
        return list(map(without_paths, values))
    if not isinstance(values, str):
        return values
    if folders := _WHOLE.match(values):
        return _tag(folders) + values[folders.end() :]
    return _WITHIN.sub(_tag, values)


def _tag(folders: re.Match[str]) -> str:
    return f"<{sha256(folders[0].encode(errors='replace')).hexdigest()[:4]}>/"


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """Each path's last part, with only as many of its folders as tell it from the others."""
    home = re.compile(rf"^{re.escape(str(Path.home()))}(?=/|$)")
    left = {path: re.findall(r"[^/\\]+", home.sub("~", path)) for path in paths}
    names, length = dict.fromkeys(left, ""), 1
    while left:
        tails = {path: "/".join(parts[-length:]) for path, parts in left.items()}
        counts = Counter(map(str.casefold, tails.values()))
        for path, tail in tails.items():
            if counts[tail.casefold()] == 1 or length >= len(left[path]):
                names[path] = tail
                del left[path]
        length += 1
    return names


def run_names(runs: Sequence[Path]) -> list[str]:
    """Of runs or results files. A `model.ckpt` goes by its folder."""
    paths = [os.path.abspath(run).removesuffix("/model.ckpt").removesuffix(".ckpt") for run in runs]  # noqa: PTH100
    names = short_names(paths)
    return [names[path] for path in paths]


def shared_ids(ids: Iterable[str | int]) -> dict[str | int, str | int]:
    """Images' ids stay as they are, unless they are absolute paths. `data.ids` matches the short names."""
    ids = list(ids)
    paths = [own for own in ids if isinstance(own, str) and _WHOLE.match(own)]
    names = short_names(map(str, ids)) if paths else {}
    return {own: own for own in ids} | {path: names[path] for path in paths}
