"""Progress and notices. They go to standard error, so that standard output holds only results."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")

SECONDS_BETWEEN_LINES = 30


console = Console(stderr=True)  # one for all, so that a notice goes above a bar and not into it


_said: ContextVar[set[str] | None] = ContextVar("said", default=None)
_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


@contextmanager
def without_repeats(said: set[str]) -> Iterator[None]:
    """Inside it, a notice that is in `said` is not shown, and any other is added."""
    token = _said.set(said)
    try:
        yield
    finally:
        _said.reset(token)


@contextmanager
def collected() -> Iterator[list[str]]:
    """Inside it, notices go into the list and are not shown."""
    notices: list[str] = []
    token = _collected.set(notices)
    try:
        yield notices
    finally:
        _collected.reset(token)


def say(message: str) -> None:
    if (notices := _collected.get()) is not None:
        notices.append(message)
        return
    if (said := _said.get()) is not None:
        if message in said:
            return
        said.add(message)
    console.print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


def bar() -> Progress:
    """It shows on a terminal only, and leaves nothing behind."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),  # or results would go above the bar, and miss a file or a pipe
    )


def track(
    items: Iterable[T], description: str, total: float, weight: Callable[[T], float] = lambda _: 1
) -> Iterator[T]:
    """Yield `items` under a bar on a terminal, or with an occasional line in a log file."""
    done, last_line = 0.0, time.monotonic()
    with bar() as shown:
        task = shown.add_task(description, total=total)
        for item in items:
            yield item
            done += weight(item)
            if not shown.disable:
                shown.update(task, completed=done)
            elif time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
                say(f"{description}: {done:.0f} of {total:.0f}")
                last_line = time.monotonic()
