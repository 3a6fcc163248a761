"""A module whose buffers take their sizes from the data that it is fitted to."""

from collections.abc import Callable
from typing import Any, Self

from torch import Tensor, nn

from captionplan.methods.wordplan.settings import Tuning


class Fitted(nn.Module):
    """It is built with empty buffers, which `load_state_dict` resizes."""

    def __init__(self, tuning: Tuning) -> None:
        super().__init__()
        self.tuning = tuning

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        for name, own in self.named_buffers(recurse=False):
            if (stored := state.get(prefix + name)) is not None:
                setattr(self, name, own.new_empty(stored.shape))
        self.forget()
        super()._load_from_state_dict(state, prefix, *args)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Every move to another device goes through here."""
        self.forget()
        return super()._apply(fn, recurse)

    def store(self, **buffers: Tensor) -> None:
        for name, value in buffers.items():
            setattr(self, name, value.to(self.get_buffer(name)).contiguous())
        self.forget()

    def forget(self) -> None:
        """Drop whatever was worked out from the buffers."""
