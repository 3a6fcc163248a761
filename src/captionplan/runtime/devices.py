"""From `--gpus`, `--cpus` and `--nodes` to running ranks.

On one node Lightning starts them, by running the command line again. Across nodes torchrun or SLURM does.
"""

import atexit
import logging
import os
import re
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.distributed as dist
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from captionplan.runtime import progress
from captionplan.runtime.errors import InputError
from captionplan.runtime.hardware import Ranks, SharedError, default_device, gpu_count

_LEADER = "CAPTIONPLAN_LEADER_PID"  # set for the ranks that Lightning starts
_LAUNCHER = "lightning.fabric.strategies.launchers.subprocess_script"
_SHELL_STEPS = 0xFFFFFFF0  # SLURM numbers the step of salloc's own shell above this
_PEER_GONE = re.compile(r"Connection (closed|reset)|Broken pipe|NCCL.*(remote process|[Aa]bort)")


@dataclass(frozen=True)
class Devices:
    accelerator: str
    each: int = 1  # ranks a node
    nodes: int = 1

    @classmethod
    def choose(
        cls, gpus: int | None = None, cpus: int | None = None, nodes: int | None = None, needed: bool = True
    ) -> Self:
        """With no numbers it is one device, or as many as a launcher has started.

        Unless they are `needed`, they do not have to be there.
        """
        if gpus and cpus:
            raise InputError("Give either --gpus or --cpus, not both.")
        accelerator = "cuda" if gpus else "cpu" if cpus else default_device().type
        launched = _launched()
        each = gpus or cpus or (launched[0] if launched else 1)
        nodes = nodes or (launched[1] if launched else 1)
        if not needed:
            return cls(accelerator, each, nodes)
        if accelerator == "cuda" and each > (found := gpu_count()):
            raise InputError(
                f"--gpus asks for {each}, and this machine has {found}. Ask for fewer, or use --cpus {each}."
            )
        if launched and launched != (each, nodes):
            raise InputError(
                f"The launcher started {launched[0]} processes on each of {launched[1]} nodes, but the "
                f"command asks for {each} on each of {nodes}. Make the two agree."
            )
        if nodes > 1 and not launched:
            raise InputError(
                f"--nodes {nodes} needs torchrun or srun to start the ranks. See docs/scaling.md."
            )
        return cls(accelerator, each, nodes)

    @property
    def count(self) -> int:
        return self.each * self.nodes

    def arguments(self) -> dict[str, Any]:
        """For Lightning's Trainer or Fabric."""
        plugins = [self._environment()]
        return {
            "accelerator": self.accelerator,
            "devices": self.each,
            "num_nodes": self.nodes,
            "plugins": plugins,
        }

    def _environment(self) -> ClusterEnvironment:
        if self.count > 1 and TorchElasticEnvironment.detect():
            return TorchElasticEnvironment()
        return SLURMEnvironment(auto_requeue=False) if _under_srun() else LightningEnvironment()

    @contextmanager
    def running(self) -> Iterator[Ranks]:
        """What comes before this is done by every rank, so it must write nothing."""
        for name in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(name).setLevel(logging.WARNING)
        logging.getLogger(_LAUNCHER).setLevel(logging.INFO)  # which says why it ends a job
        if self.count == 1:
            yield Ranks(torch.device(self.accelerator))
            return
        if not _launched():
            os.environ.setdefault(_LEADER, str(os.getpid()))
        if is_child := os.environ.get(_LEADER) not in (None, str(os.getpid())):
            threading.Thread(target=_end_with, args=[int(os.environ[_LEADER])], daemon=True).start()
        fabric = Fabric(**self.arguments(), strategy="ddp")
        if self.nodes > 1:
            progress.say(
                f"Waiting for all {self.count} ranks. If it lasts, see GLOO_SOCKET_IFNAME in docs/scaling.md."
            )
        on_ctrl_c = signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler cannot end that wait
        fabric.launch()
        ranks = Ranks(fabric.device, fabric.global_rank, self.count, dist.new_group(backend="gloo"))
        signal.signal(signal.SIGINT, on_ctrl_c)
        progress.console.quiet = not ranks.leads
        # Lightning kills the leader when a child fails, so a child that only follows it ends with 0.
        try:
            yield ranks
            dist.barrier(ranks.group)
        except (SharedError, SystemExit) as stop:
            if ranks.leads:
                raise
            raise SystemExit(0 if is_child else getattr(stop, "code", 2)) from None
        except Exception as error:
            follows = isinstance(error, RuntimeError) and _PEER_GONE.search(str(error))
            # Once the error is shown, skip Lightning's closing of NCCL, which would wait for the other ranks.
            atexit.register(
                os._exit, 0 if follows and is_child else 2 if isinstance(error, InputError) else 1
            )
            if not follows:
                raise
            progress.say("Another rank has ended, so this one stops. Any message of its own is above.")
            raise SystemExit from None
        dist.destroy_process_group()


def _under_srun() -> bool:
    """A batch script has SLURM's variables too, but is one process."""
    script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    several = "SLURM_PROCID" in os.environ and int(os.environ.get("SLURM_NTASKS", 1)) > 1
    if not several or script or int(os.environ.get("SLURM_STEP_ID", 0)) >= _SHELL_STEPS:
        return False
    if SLURMEnvironment.detect():
        return True
    # Lightning passes over jobs named `interactive` or `bash`, for the sake of the shell that one may be.
    return not os.isatty(0) and os.environ.get("SLURM_STEP_NUM_TASKS") != "1"


def _launched() -> tuple[int, int] | None:
    """The ranks a node and the nodes, if torchrun or srun has started this process."""
    if TorchElasticEnvironment.detect():
        each = int(os.environ["LOCAL_WORLD_SIZE"])
        return each, int(os.environ["WORLD_SIZE"]) // each
    if _under_srun():
        if "SLURM_NTASKS_PER_NODE" not in os.environ:
            raise InputError("Give SLURM --ntasks-per-node, with one task for each device, not --ntasks.")
        each = int(os.environ["SLURM_NTASKS_PER_NODE"])
        return each, int(os.environ["SLURM_NTASKS"]) // each
    return None


def _end_with(leader: int) -> None:
    """A leader that is killed cannot end its children, which might wait on it for half an hour."""
    while os.getppid() == leader:
        time.sleep(0.5)
    os._exit(1)
