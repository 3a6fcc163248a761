import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

SECONDS = 200  # only so that a hang fails the test


class Job:
    """A real process. Its children share its output pipe, so it has ended only when all of them have."""

    def __init__(self, arguments, waiting, module="captionplan", **environment):
        self.waiting = waiting
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "tests.processes.mishap" if "MISHAP" in environment else module,
                *map(str, arguments),
            ],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"WAITING": str(waiting), "OMP_NUM_THREADS": "1"} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def paused(self):
        deadline = time.monotonic() + SECONDS
        while not self.waiting.exists():
            assert self.process.poll() is None, self.process.stderr.read()
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return self

    def signalled(self, number, everyone=False):
        """A scheduler signals `everyone`, whatever their process group."""
        first = psutil.Process(self.process.pid)
        for process in [first, *(first.children(recursive=True) if everyone else [])]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        self.waiting.unlink()
        return self

    def ended(self, status=0):
        """`status` None is any failure."""
        self.out, self.err = self.process.communicate(timeout=SECONDS)
        assert self.process.returncode != 0 if status is None else self.process.returncode == status, self.err
        return self


@pytest.fixture
def start(tmp_path):
    jobs = []

    def start(*arguments, **options):
        jobs.append(Job(arguments, tmp_path / "waiting", **options))
        return jobs[-1]

    yield start
    for job in jobs:
        if job.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(job.process.pid, signal.SIGKILL)
