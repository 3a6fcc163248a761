"""SIGTERM, Ctrl-C and SLURM's SIGUSR1 as requests, which training answers between two steps."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

from captionplan.runtime.progress import say

STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)


@dataclass
class StopRequest:
    signal: int = 0


@contextmanager
def stop_requests() -> Iterator[StopRequest]:
    request = StopRequest()
    if threading.current_thread() is not threading.main_thread():  # only that one may handle signals
        yield request
        return

    def note(number: int, _: object) -> None:
        if request.signal == number == signal.SIGINT:  # a second Ctrl-C does not wait
            raise SystemExit(128 + number)
        request.signal = number

    before = {number: signal.signal(number, note) for number in STOPPING}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def stop(number: int, where: str, leads: bool = True) -> NoReturn:
    say(f"Stopped by {signal.Signals(number).name} {where}. The same command carries on.")
    if number == signal.SIGUSR1 and leads and "SLURM_JOB_ID" in os.environ:
        _requeue()
    raise SystemExit(128 + number)


def _requeue() -> None:
    array = os.environ.get("SLURM_ARRAY_JOB_ID")
    job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}" if array else os.environ["SLURM_JOB_ID"]
    try:
        subprocess.run(["scontrol", "requeue", job], check=True, timeout=20)
    except (OSError, subprocess.SubprocessError) as error:
        say(f"SLURM did not requeue job {job}, so submit it again. {error}")
    else:
        say(f"Job {job} is back in SLURM's queue.")
