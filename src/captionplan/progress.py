"""Progress and notices. They go to standard error, so that standard output holds only results."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")

SECONDS_BETWEEN_LINES = 30


def say(message: str) -> None:
    Console(stderr=True).print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


def track(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Yield `items` under a bar on a terminal, or with an occasional line in a log file."""
    console = Console(stderr=True)
    if console.is_terminal:
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=console, transient=True) as bar:
            yield from bar.track(items, total=total, description=description)
        return
    last_line = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            say(f"{description}: {done} of {total}")
            last_line = time.monotonic()
