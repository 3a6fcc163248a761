"""A linear layer that infers quickly on any maker's CPU."""

import torch
from torch import Tensor, nn

_ONEDNN = torch.backends.mkldnn.is_available()
_WORTH_A_COPY = 2**24  # multiplications


class Linear(nn.Linear):
    """PyTorch gives fp32 products to MKL, which on AMD's processors is under half as quick as oneDNN."""

    def forward(self, input: Tensor) -> Tensor:
        in_fp32 = input.is_cpu and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        large = input.numel() * self.out_features >= _WORTH_A_COPY
        if _ONEDNN and in_fp32 and large and not torch.is_grad_enabled():
            return super().forward(input.to_mkldnn()).to_dense()
        return super().forward(input)


def adopt(model: nn.Module) -> None:
    """Make another library's linear layers these."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear
