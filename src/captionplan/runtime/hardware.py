"""Which device to use, and at what precision: bf16 where the hardware has it, and fp32 elsewhere."""

from typing import Literal

import torch

Precision = Literal["auto", "bf16", "fp32"]


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def runs_ahead(device: torch.device) -> bool:
    """Whether work is queued for the device, so that reading one of its values means waiting for it."""
    return device.type != "cpu"


def resolved(precision: Precision, device: torch.device) -> Precision:
    if precision != "auto":
        return precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    features = torch.cpu.get_capabilities()
    return "bf16" if features.get("avx512_bf16") or features.get("amx_bf16") else "fp32"


def computing_in(precision: Precision, device: torch.device) -> torch.autocast:
    """Weights, losses and the optimiser stay in fp32 either way."""
    if device.type == "cuda":  # cuDNN plans anew for each shape, and packed batches seldom repeat one
        torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.autocast(device.type, torch.bfloat16, enabled=resolved(precision, device) == "bf16")
