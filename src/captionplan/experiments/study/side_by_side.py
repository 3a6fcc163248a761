"""A study's jobs at the same time, each in a process and on a device of its own.

A job is the study's own command with `--job`, so one that dies takes no other with it.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue

from captionplan.experiments.study.jobs import Job
from captionplan.experiments.study.running import Outcome, Runner
from captionplan.runtime.errors import InputError
from captionplan.runtime.hardware import visible_gpus
from captionplan.runtime.progress import say
from captionplan.runtime.stopping import stop, stop_requests


def study_arguments(study: str, overrides: Sequence[str], **options: object) -> list[str]:
    """The command line of `study` that has these options."""
    flags = {f"--{key.replace('_', '-')}": value for key, value in options.items()}
    given = [flag if value is True else f"{flag}={value}" for flag, value in flags.items() if value]
    return [study, *overrides, *given]


def side_by_side(
    runner: Runner, jobs: Sequence[Job], at_once: int, arguments: Sequence[str]
) -> Iterator[Outcome]:
    """`arguments` are `study`'s. With one job left, that has all of the devices."""
    waiting = [job for job in jobs if not runner.is_done(job)]
    if at_once == 1 or len(waiting) < 2:
        yield from runner.run(jobs)
        return
    free, children = SimpleQueue[dict[str, str]](), list[subprocess.Popen[bytes]]()
    for place in range(at_once):
        free.put(_environment(runner, place, at_once))

    def run(job: Job) -> Exception | None:
        if request.signal:
            return None
        environment, log = (
            free.get(),
            runner.root / "logs" / runner.folder.name / Path(job.file).with_suffix(".log"),
        )
        log.parent.mkdir(parents=True, exist_ok=True)
        command = [
            sys.executable,
            "-m",
            "captionplan",
            "study",
            *arguments,
            f"--job={runner.everything.index(job)}",
        ]
        with log.open("ab") as file:
            children.append(child := subprocess.Popen(command, stdout=file, stderr=file, env=environment))
        say(f"{job.row}, {job.label}: started as process {child.pid}, which writes to {log}")
        status = child.wait()
        free.put(environment)
        say(f"{job.row}, {job.label}: {f'ended with status {status}' if status else 'done'}")
        fault = InputError if status == 2 else ChildProcessError
        return fault(f"It ended with status {status}. See {log}") if status else None

    # Rows that go on from another's run come last, so that they do not hold a device while they wait for it.
    waiting.sort(key=lambda job: job.ensemble or any(own.row != job.row for own in job.trainings))
    with stop_requests() as request, ThreadPoolExecutor(at_once) as pool:
        running = [pool.submit(run, job) for job in waiting]
        told = 0
        while wait(running, 0.2).not_done:
            if request.signal:
                for child in children[told:]:
                    child.terminate()
                    told += 1
        if request.signal:
            stop(request.signal, f"in {runner.root}")

    after, errors = replace(runner), [own.result() for own in running]  # which reads the records again
    for job in jobs:
        error = errors[waiting.index(job)] if job in waiting else None
        yield Outcome(job, error=error) if error and not after.is_done(job) else next(after.run([job]))


def _environment(runner: Runner, place: int, at_once: int) -> dict[str, str]:
    devices = runner.devices
    threads = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // at_once))}
    own = visible_gpus(devices.each)[place % devices.each] if devices.accelerator == "cuda" else ""
    return threads | dict(os.environ) | {"CUDA_VISIBLE_DEVICES": own}
