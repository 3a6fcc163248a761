"""Progress and notices. They go to standard error, so that standard output holds only results."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")

SECONDS_BETWEEN_LINES = 30


muted = False  # on every rank but the first


def say(message: str) -> None:
    Console(stderr=True, quiet=muted).print(
        message, markup=False, highlight=False, emoji=False, soft_wrap=True
    )


def track(
    items: Iterable[T], description: str, total: float, weight: Callable[[T], float] = lambda _: 1
) -> Iterator[T]:
    """Yield `items` under a bar on a terminal, or with an occasional line in a log file."""
    console, done, last_line = Console(stderr=True, quiet=muted), 0.0, time.monotonic()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=total)
        for item in items:
            yield item
            done += weight(item)
            if console.is_terminal:
                bar.update(task, completed=done)
            elif time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
                say(f"{description}: {done:.0f} of {total:.0f}")
                last_line = time.monotonic()
