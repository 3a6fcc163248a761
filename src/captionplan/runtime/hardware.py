"""What a job runs on: its device and precision, its ranks, and what it cost."""

import json
import os
import re
import resource
import subprocess
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

import torch
import torch.distributed as dist

from captionplan.runtime.errors import InputError
from captionplan.runtime.progress import say

# Which device to use, and at what precision: bf16 where the hardware has it, and fp32 elsewhere.

Precision = Literal["auto", "bf16", "fp32"]


def default_device() -> torch.device:
    return torch.device("cuda" if gpu_count() else "cpu")


def seeing_device() -> torch.device:
    """For a backbone. Apple's GPU can run one, but has no float64, which training and the searches use."""
    return torch.device("mps") if torch.backends.mps.is_available() else default_device()


@cache
def gpu_count() -> int:
    """A GPU that torch cannot start is an error, since a job would go on at a hundredth of the speed."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            count = torch.cuda.device_count() if torch.cuda.is_available() else 0
            if count:
                torch.cuda.init()
        except RuntimeError as error:
            count = 0
            warnings.warn(str(error), stacklevel=1)
    if old := next(
        filter(None, (re.search(r"too old \(found version (\d+)", str(w.message)) for w in caught)), None
    ):
        major, minor = divmod(int(old[1]) // 10, 100)
        other = ", or run `uv pip install --reinstall torch --torch-backend cu126`" * (major == 12)
        raise InputError(
            f"The NVIDIA driver is for CUDA {major}.{minor}, and this torch needs {torch.version.cuda}. "
            f"Update the driver{other}. To use the CPU, set CUDA_VISIBLE_DEVICES to nothing."
        )
    if caught and not count:
        say(f"No GPU is used: {str(caught[0].message).splitlines()[0]}")
    return count


def visible_gpus(count: int) -> list[str]:
    """The first `count`, each as a child process is told of it in CUDA_VISIBLE_DEVICES."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")[:count]


def runs_ahead(device: torch.device) -> bool:
    """Whether work is queued for the device, so that reading one of its values means waiting for it."""
    return device.type != "cpu"


def resolved(precision: Precision, device: torch.device) -> Precision:
    if precision != "auto":
        return precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    features = torch.cpu.get_capabilities()
    has_units = device.type == "cpu" and (features.get("avx512_bf16") or features.get("amx_bf16"))
    return "bf16" if has_units else "fp32"


def computing_in(precision: Precision, device: torch.device) -> torch.autocast:
    """Weights, losses and the optimiser stay in fp32 either way."""
    if device.type == "cuda":  # cuDNN plans anew for each shape, and packed batches seldom repeat one
        torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.autocast(device.type, torch.bfloat16, enabled=resolved(precision, device) == "bf16")


# The processes of one job, and the few things that they say to each other besides gradients.

T = TypeVar("T")

CPU = torch.device("cpu")


class SharedError(InputError):
    """Raised on every rank at once, so only the first needs to show it."""


@dataclass(frozen=True)
class Ranks:
    """Every rank must make the same calls in the same order. They go over gloo, and never wait for a GPU."""

    device: torch.device = CPU
    rank: int = 0
    count: int = 1
    group: Any = None

    @property
    def leads(self) -> bool:
        """Whether this is the one rank that writes."""
        return self.rank == 0

    def greatest(self, *numbers: int) -> list[int]:
        if self.count == 1:
            return list(numbers)
        dist.all_reduce(together := torch.tensor(numbers, dtype=torch.long), dist.ReduceOp.MAX, self.group)
        return together.tolist()

    def gather(self, value: T) -> list[T]:
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def check_alike(self, work: object) -> None:
        """Each node reads its own files, and may have a stale copy."""
        everyone = self.gather(work)
        if odd := [rank for rank, theirs in enumerate(everyone) if theirs != everyone[0]]:
            raise SharedError(
                f"Rank {odd[0]} has another dataset, recipe or checkpoint than rank 0. "
                "Give every node the same files and the same command."
            )

    def from_leader(self, work: Callable[[], T]) -> T:
        """Do `work` on the first rank while the others wait, and give all of them its result."""
        outcome: list[Any] = [None, None]
        if self.leads:
            try:
                outcome[0] = work()
            except InputError as error:
                outcome[1] = str(error)
        if self.count > 1:
            dist.broadcast_object_list(outcome, 0, self.group)
        if outcome[1] is not None:
            raise SharedError(outcome[1])
        return cast(T, outcome[0])


# What produced a result, and what it cost.


def commit() -> str | None:
    """The commit of the running code, from its checkout or from how pip installed it."""
    root = Path(__file__).parents[3]
    if (root / ".git").exists() and (root / "src" / "captionplan").is_dir():
        command = ["git", "-C", str(root), "describe", "--always", "--abbrev=40", "--dirty", "--exclude=*"]
        try:
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        except (OSError, subprocess.CalledProcessError):
            return None
    origin = metadata.distribution("captionplan").read_text("direct_url.json")
    return json.loads(origin or "{}").get("vcs_info", {}).get("commit_id")


def cost(seconds: float, ranks: Ranks, precision: Precision) -> dict[str, Any]:
    """The peak is that of the first rank's process, so it covers earlier stages of the same command."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    on_gpu, threads = ranks.device.type == "cuda", torch.get_num_threads()
    return {
        "seconds": round(seconds, 1),
        "peak_memory_gb": round(peak / 1e9, 2),
        "device": torch.cuda.get_device_name() if on_gpu else f"CPU, {threads} thread{'s' * (threads > 1)}",
        "ranks": ranks.count,
        "precision": resolved(precision, ranks.device),
    }
