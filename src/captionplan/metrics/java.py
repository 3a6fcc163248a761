"""METEOR and SPICE, which are Java programs inside pycocoevalcap.

Its wrappers can block for ever once Java has failed, so they run in a child that has a deadline.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from captionplan.metrics.ngrams import Words
from captionplan.runtime.progress import say

METRICS = ("METEOR", "SPICE")
HEAP = {"METEOR": "-Xmx2G", "SPICE": "-Xmx8G"}  # what pycocoevalcap asks for
NEWEST_JAVA_FOR_SPICE = 14

PROBE_SECONDS = 20
# To start, and then for each image: about ten times what they take. SPICE may first download 400 MB.
SECONDS = {"METEOR": (120, 0.05), "SPICE": (3600, 2.0)}

_GET_JAVA = "Debian has default-jre-headless, and conda-forge has openjdk (openjdk=8 for SPICE)"


class Unavailable(Exception):
    """The message is the reason, with Java's own words where it gave any."""


def probe(metric: str) -> str | None:
    """Why the metric cannot run, if it cannot."""
    if shutil.which("java") is None:
        return f"there is no `java` on PATH. {_GET_JAVA}."
    try:
        version = re.search(
            r'version "(?:1\.)?(\d+)', _run(["java", HEAP[metric], "-version"], PROBE_SECONDS)
        )
        if metric == "SPICE":
            if version and int(version[1]) > NEWEST_JAVA_FOR_SPICE:
                return f"it needs Java 8, and `java` is version {version[1]}. conda-forge has openjdk=8."
            say("Trying SPICE, whose first use downloads CoreNLP (400 MB)")
            score(metric, [["a", "dog"]], [[["a", "dog"]]])
    except Unavailable as reason:
        return str(reason)
    return None


def score(
    metric: str, captions: Sequence[Words], references: Sequence[Sequence[Words]]
) -> tuple[float, list[float]]:
    """The corpus's score, and each caption's.

    Tokenized words hold no line break, and `|||` is three of them, so neither can upset METEOR.
    """
    job = [
        [" ".join(words) for words in (own, *truths)]
        for own, truths in zip(captions, references, strict=True)
    ]
    start, each = SECONDS[metric]
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "job.json").write_text(json.dumps(job))
        _run([sys.executable, "-m", f"{__package__}.java_child", metric, folder], start + each * len(job))
        whole, per_image = json.loads((Path(folder) / "score").read_text())
        return whole, per_image


def _run(command: list[str], seconds: float) -> str:
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        except OSError as error:
            raise Unavailable(f"`{command[0]}` cannot be started: {error.strerror}.") from error
        try:
            fault = child.wait(seconds) and "it failed"
        except subprocess.TimeoutExpired:
            fault = f"it was stopped after {seconds:.0f} s without an answer"
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        output.seek(0)
        said = output.read(100_000)
    if fault:
        lines = [line.strip() for line in said.splitlines() if line.strip() and not line.startswith("\tat ")]
        raise Unavailable(f"{fault}: {' / '.join(lines[-6:])[-600:]}" if lines else f"{fault}.")
    return said
