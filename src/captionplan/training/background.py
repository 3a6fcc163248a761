"""Writing a save while training goes on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from typing import Any, Self

from lightning_utilities import apply_to_collection
from torch import Tensor


class BackgroundWriter:
    """One write at a time. One that fails raises at the next, or when the block ends."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def start(self, write: Callable[[], None]) -> None:
        self.wait()
        self._writing = self._thread.submit(write)

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        self.wait()


def snapshot(state: dict[str, Any]) -> dict[str, Any]:
    """A copy on the CPU, which the next step cannot change."""
    copies: dict[int, Any] = {}
    apply_to_collection(
        state, Tensor, lambda own: copies.setdefault(id(own), own.detach().to("cpu", copy=True))
    )
    return deepcopy(state, copies)
