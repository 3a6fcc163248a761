"""Running a study's jobs in turn, each to its record."""

import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from captionplan.data.dataset import Dataset
from captionplan.data.record import Record
from captionplan.data.storage import fingerprint
from captionplan.errors import InputError
from captionplan.metrics.scoring import choose_metrics
from captionplan.pipeline.devices import Devices
from captionplan.pipeline.evaluate import check_split, evaluate
from captionplan.pipeline.networks import Search
from captionplan.pipeline.run_folder import RECORDS
from captionplan.pipeline.study.jobs import Job, Training
from captionplan.pipeline.study.spec import Which
from captionplan.pipeline.study.training import Run
from captionplan.progress import say


@dataclass(frozen=True)
class Outcome:
    job: Job
    record: Record | None = None
    error: Exception | None = None


@dataclass(frozen=True)
class Runner:
    root: Path
    datasets: dict[Which, Dataset]
    split: str
    metrics: str | None
    devices: Devices
    overwrite: bool = False

    def check(self, jobs: Sequence[Job]) -> None:
        check_split(self.split)
        choose_metrics(self.metrics)
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{self.root} is a file. Give --run a folder.")
        if self.devices.nodes > 1:
            raise InputError("A study runs on one node. Give each node its own --row.")
        for job in jobs:
            if {job.data, *(training.data for training in job.trainings)} - set(self.datasets):
                raise InputError(f"The row {job.row} needs a second dataset. Give it with --other-data.")

    def forecast(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, str]]:
        """What is left to do for each job, if those before it succeed."""
        coming: set[str] = set()
        for job in jobs:
            try:
                yield job, self._left(job, coming)
            except InputError as error:
                yield job, f"will fail: {error}"

    def _left(self, job: Job, coming: set[str]) -> str:
        if self._key(job) in self._made:
            return "done"
        steps: dict[str, list[str]] = {"reuse": [], "resume": [], "train": []}
        for run in (self._run(job, training) for training in job.trainings):
            for link in run.links:
                found, id_ = link.folder.settings(), link.reference["id"]
                if found not in (None, link.settings) and not self.overwrite:
                    raise InputError(f"{link.folder.path} has other settings, which --overwrite discards.")
                verb = (
                    "reuse"
                    if id_ in coming or run.twin(link)
                    else "resume"
                    if found == link.settings
                    else "train"
                )
                steps[verb].append(link.folder.name)
                coming.add(id_)
        work = [f"{verb} {', '.join(dict.fromkeys(stages))}" for verb, stages in steps.items() if stages]
        return "; ".join([*work, "evaluate"])

    def run(self, jobs: Sequence[Job]) -> Iterator[Outcome]:
        for job in jobs:
            try:
                yield Outcome(job, self._record(job))
            except Exception as error:
                reason = error if isinstance(error, InputError) else traceback.format_exc()
                say(f"{job.row}, {job.seeds}: failed. {reason}")
                yield Outcome(job, error=error)

    def path(self, job: Job) -> Path:
        folder = job.placing.study if self.split == "test" else f"{job.placing.study}.{self.split}"
        return self.root / RECORDS / folder / job.file

    def _record(self, job: Job) -> Record:
        key = self._key(job)
        if key in self._made:  # perhaps for another study, and then the split is not scored twice
            record = Record.load(self._made[key])
        else:
            say(f"\nRow {job.placing.number}: {job.row}, {job.seeds}")
            record = self._evaluate(job)
        record = replace(record, placing=replace(job.placing, key=key))
        record.save(path := self.path(job))
        for replaced in [old for old, known in self._made.items() if known == path]:
            del self._made[replaced]
        self._made[key] = path
        return record

    def _evaluate(self, job: Job) -> Record:
        checkpoints = []
        for run in (self._run(job, training) for training in job.trainings):
            run.finish(self.devices, self.overwrite)
            checkpoints.append(run.links[-1].folder.checkpoint)
        options, lender = job.evaluation, checkpoints.pop() if job.lender else None
        return evaluate(
            checkpoints,
            self.datasets[job.data].folder,
            self.split,
            search=Search(None, options.best, job.search, options.plans, lender),
            metrics=self.metrics,
            oracle=options.oracle,
            devices=Devices(self.devices.accelerator),
        )

    def _run(self, job: Job, training: Training) -> Run:
        return Run(training, self.datasets[training.data], self.root, job.placing.study)

    def _key(self, job: Job) -> str:
        models = [self._run(job, training).links[-1].reference for training in job.trainings]
        dataset, options = self.datasets[job.data], job.evaluation
        data = [
            dataset.fingerprint,
            self.split,
            options.oracle and dataset.parses and dataset.parses.fingerprint,
        ]
        search = dict(change.split("=", 1) for change in job.search)
        how = [search, options.oracle, options.plans, options.best, sorted(choose_metrics(self.metrics))]
        return fingerprint([models, data, how])

    @cached_property
    def _made(self) -> dict[str, Path]:
        """The evaluations that any study here has made whole."""
        made = {}
        for path in sorted((self.root / RECORDS).glob("*/*.json")):
            record = Record.load(path)
            if record.placing and not record.unavailable:
                made[record.placing.key] = path
        return made
