"""Counting the operations that some work launches, and their arithmetic."""

from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry


class Work(TorchDispatchMode):
    """`FlopCounterMode` does not know oneDNN's product, and fails on a view that is made with no gradient."""

    operations = flops = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        self.operations += not func.is_view
        if func.name() == "mkldnn::_linear_pointwise":
            self.flops += 2 * args[0].numel() * len(args[1])
        elif formula := flop_registry.get(func.overloadpacket):
            self.flops += formula(*args, **(kwargs or {}), out_val=output)
        return output
