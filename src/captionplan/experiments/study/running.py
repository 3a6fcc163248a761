"""Running a study's jobs in turn, each to its record."""

import hashlib
import shutil
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import yaml

from captionplan.data.dataset import MANIFEST, Dataset, check_split
from captionplan.data.inventory import Inventory
from captionplan.data.synthetic import synth
from captionplan.experiments.evaluate import evaluate
from captionplan.experiments.outside import results_record, whole_split
from captionplan.experiments.record import Record, TablePosition
from captionplan.experiments.score import References
from captionplan.experiments.study.jobs import Job, Training
from captionplan.experiments.study.records import RecordStore, Wanted, wanted_by_dataset
from captionplan.experiments.study.spec import Which
from captionplan.metrics.catalogue import choose_metrics
from captionplan.metrics.sources import NO_SOURCES, Sources
from captionplan.models.catalogue import DEMO_RECIPES
from captionplan.runtime import hardware
from captionplan.runtime.devices import Devices
from captionplan.runtime.errors import InputError, flags_as
from captionplan.runtime.progress import say, track
from captionplan.runtime.stopping import stop, stop_requests
from captionplan.runtime.storage import check_writable, fingerprint, turn, written_whole
from captionplan.training.chain import StageSpec, chain, make_way
from captionplan.training.estimate import Estimate, estimate
from captionplan.training.recipes import SHIPPED, load_recipe
from captionplan.training.run_folder import StageFolder, lock
from captionplan.training.start import check_metrics, choose_stages
from captionplan.training.train import train

# Bringing one of a study's runs up to date, from the stages that other rows have finished if it can.


@dataclass(frozen=True)
class Run:
    training: Training
    dataset: Dataset
    root: Path  # of all the studies that may share stages
    study: str

    @property
    def folder(self) -> Path:
        return self.root / self.study / self.training.folder

    @property
    def specs(self) -> list[StageSpec]:
        return chain(self.folder, self.training.method, self.dataset, self.training.stages, None)

    def twin(self, spec: StageSpec) -> StageFolder | None:
        """A finished stage with the same settings, in any row of any study."""
        others = (
            StageFolder(path.parent, path.name) for path in self.root.glob(f"*/*/seed-*/{spec.folder.name}")
        )
        return next((other for other in others if other.finished and other.settings() == spec.settings), None)

    def finish(self, devices: Devices, overwrite: bool) -> None:
        """Rows that run at once take turns at a shared run, and at a stage, which is trained once."""
        with turn(self.folder / ".turn"):
            specs = self.specs
            with lock(self.folder):
                make_way(specs, self.training.method, overwrite)
            for spec in (spec for spec in specs if not spec.folder.finished):
                with turn(self.root / ".stages" / spec.reference["id"]):
                    if twin := self.twin(spec):
                        with lock(self.folder):
                            _adopt(spec, twin)
                    elif devices.count == 1:
                        train(
                            self.training.recipe,
                            self.dataset.folder,
                            self.folder,
                            spec.folder.name,
                            devices=devices,
                        )
                    else:
                        self._train_in_a_child(devices, spec.folder.name)

    def _train_in_a_child(self, devices: Devices, through: str) -> None:
        """DDP runs the command line again in each rank, and that must not be the whole study's."""
        with written_whole(recipe := self.folder / "recipe.yaml") as temporary:
            values = self.training.recipe.shared(self.training.recipe.whole())
            temporary.write_text(yaml.safe_dump(values), encoding="utf-8")
        command = [sys.executable, "-m", "captionplan", "train", str(recipe.resolve())]
        command += [
            f"--data={self.dataset.folder}",
            f"--run={self.folder}",
            f"--through={through}",
        ]
        command.append(f"--{'gpus' if devices.accelerator == 'cuda' else 'cpus'}={devices.each}")
        with stop_requests() as request, subprocess.Popen(command) as child:
            while child.poll() is None and not request.signal:
                time.sleep(0.2)
            if request.signal:
                child.terminate()
                child.wait()
                stop(request.signal, f"in {self.folder}")
        if child.returncode:
            fault = InputError if child.returncode == 2 else ChildProcessError
            raise fault(f"Training ended with status {child.returncode}. Its message is above.")


def _adopt(spec: StageSpec, twin: StageFolder) -> None:
    say(f"{twin.name}: reusing {twin.path}")
    spec.folder.begin(spec.settings)
    with written_whole(spec.folder.checkpoint) as temporary:
        shutil.copyfile(twin.checkpoint, temporary)
    spec.folder.tidy()


@dataclass(frozen=True)
class Outcome:
    job: Job
    record: Record | None = None
    error: Exception | None = None


@dataclass(frozen=True)
class Runner:
    everything: Sequence[Job]  # the study's, of which a command may choose some
    root: Path
    datasets: dict[Which, Dataset]
    split: str
    metrics: str | None
    devices: Devices
    overwrite: bool = False
    sources: Sources = NO_SOURCES

    @cached_property
    def wanted(self) -> dict[Which, Wanted]:
        scored_on = {job.data: self.datasets[job.data] for job in self.everything if self._has_data(job)}
        return wanted_by_dataset(choose_metrics(self.metrics), scored_on, self.split, self.sources)

    @cached_property
    def store(self) -> RecordStore:
        return RecordStore(self.root)

    @property
    def folder(self) -> Path:
        """Of this study's records."""
        study = self.everything[0].placing.study
        return self.store.folder / (study if self.split == "test" else f"{study}.{self.split}")

    def check(self, jobs: Sequence[Job]) -> None:
        check_split(self.split)
        for which, wanted in self.wanted.items():
            for name, reason in wanted.left_out.items():
                say(f"Rows that are scored on the {which} dataset get no {name}. {reason}")
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{self.root} is a file. Give --run a folder.")
        check_writable(self.root)
        if self.devices.nodes > 1:
            raise InputError("A study runs on one node. Give each node its own --row.")
        for job in {job.row: job for job in jobs}.values():
            try:
                self._check(job)
            except InputError as error:
                raise InputError(f"The row {job.row}: {error}") from error

    def _check(self, job: Job) -> None:
        if not self._has_data(job):
            raise InputError("It needs a second dataset. Give that with --other-data.")
        if job.results:
            with flags_as({"--image-field": "`image_field`", "--caption-field": "`caption_field`"}):
                whole_split(
                    job.results, References.read(self.datasets[job.data].folder), self.split, job.fields
                )
            return
        if job.ensemble and len(job.models) == 1:
            raise InputError("An ensemble needs two seeds or more.")
        training = job.models[0]
        dataset, stand_in = self.datasets[training.data], Inventory([()], [()], 0)
        network = training.method.build(dataset.features.kind, dataset.vocabulary.words, stand_in)
        stages = choose_stages(training.method, network, training.stages[-1])
        check_metrics(training.method, stages, dataset)

    def forecast(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, str]]:
        """What is left to do for each job, if those before it succeed."""
        coming, commit = set[str](), hardware.commit()
        for job in jobs:
            try:
                if (record := self._made(job)) and self.wanted[job.data].is_in(record):
                    yield job, "done" if record.commit == commit else "done, at another commit"
                else:
                    yield job, self._work(job, coming)
            except InputError as error:
                yield job, f"will fail: {error}"

    def costs(self, jobs: Sequence[Job], counted: set[str]) -> Iterator[tuple[str, list[Estimate]]]:
        """Of the stages that each job has to train, and that are not among the ids `counted` already."""
        known: dict[str, list[Estimate]] = {}
        for job in track(jobs, "Trying a few steps of each row", len(jobs)):
            stages = []
            for run in (self._run(job, training) for training in job.trainings):
                left = [own for own in run.specs if own.reference["id"] not in counted and not run.twin(own)]
                counted.update(own.reference["id"] for own in left)
                key = self._run(job, run.training.seeded(0)).specs[-1].reference["id"]
                if left and key not in known:
                    last = run.training.stages[-1]
                    known[key] = list(
                        estimate(run.training.method, run.dataset, self.devices.accelerator, last)
                    )
                stages += [
                    own for own in known.get(key, []) if own.stage in {spec.folder.name for spec in left}
                ]
            if stages:
                yield f"{job.row}, {job.label}", stages

    def tidy(self) -> None:
        self.store.tidy(self.folder, self._placing_now)

    def is_done(self, job: Job) -> bool:
        return (record := self._made(job)) is not None and self.wanted[job.data].is_in(record)

    def _work(self, job: Job, coming: set[str]) -> str:
        if job.results:
            return f"{job.results.name}: score"
        steps: dict[str, list[str]] = {"reuse": [], "resume": [], "train": []}
        for run in (self._run(job, training) for training in job.trainings):
            for spec in run.specs:
                steps[self._verb(run, spec, coming)].append(spec.folder.name)
                coming.add(spec.reference["id"])
        work = [f"{verb} {', '.join(dict.fromkeys(stages))}" for verb, stages in steps.items() if stages]
        return f"{job.models[0].recipe_name}: {'; '.join([*work, 'evaluate'])}"

    def _verb(self, run: Run, spec: StageSpec, coming: set[str]) -> str:
        found = spec.folder.settings()
        if found not in (None, spec.settings) and not self.overwrite:
            raise InputError(f"{spec.folder.path} has other settings, which --overwrite discards.")
        if spec.reference["id"] in coming or run.twin(spec):
            return "reuse"
        return "resume" if found == spec.settings else "train"

    def run(self, jobs: Sequence[Job]) -> Iterator[Outcome]:
        for job in jobs:
            try:
                record = self._made(job)
                if record is None or not self.wanted[job.data].is_in(record):
                    record = self._evaluate(job, record)
                self.store.put(replace(record, placing=self._placing(job)), self.folder / job.file)
                yield Outcome(job, record)
            except Exception as error:
                reason = error if isinstance(error, InputError) else traceback.format_exc()
                say(f"{job.row}, {job.label}: failed. {reason}")
                yield Outcome(job, error=error)

    def _evaluate(self, job: Job, earlier: Record | None) -> Record:
        say(f"\nRow {job.placing.number}: {job.row}, {job.label}")
        dataset = self.datasets[job.data]
        metrics = ",".join([*self.wanted[job.data].metrics, *(earlier.metrics if earlier else [])])
        if job.results:
            truth = References.read(dataset.folder)
            captions, name = whole_split(job.results, truth, self.split, job.fields), job.results.stem
            return results_record(name, captions, truth, dataset.reference, self.split, metrics, self.sources)
        checkpoints = []
        for run in (self._run(job, training) for training in job.trainings):
            run.finish(self.devices, self.overwrite)
            checkpoints.append(run.specs[-1].folder.checkpoint)
        options, lender = job.evaluation, checkpoints.pop() if job.lender else None
        return evaluate(
            checkpoints,
            dataset.folder,
            self.split,
            request=options.request,
            metrics=metrics,
            changes=job.search,
            phrases_from=lender,
            devices=Devices(self.devices.accelerator),
            sources=self.sources,
        )

    def _made(self, job: Job) -> Record | None:
        return self.store.find(self._placing(job).key, [model.recipe.seed for model in job.models] or [0])

    def _has_data(self, job: Job) -> bool:
        return {job.data, *(training.data for training in job.trainings)} <= set(self.datasets)

    def _run(self, job: Job, training: Training) -> Run:
        return Run(training, self.datasets[training.data], self.root, job.placing.study)

    def _placing(self, job: Job) -> TablePosition:
        if job.results:
            scored = [
                _digest(job.results),
                job.fields.image,
                job.fields.caption,
                self.datasets[job.data].fingerprint,
                self.split,
            ]
            return replace(job.placing, key=fingerprint(scored))
        trainings = [job.models[0], job.lender] if job.lender else job.models[:1]
        models = [self._run(job, training.seeded(0)).specs[-1].reference for training in trainings]
        dataset, options = self.datasets[job.data], job.evaluation
        trees = options.oracle and dataset.parses and dataset.parses.fingerprint
        plans = _digest(file) if (file := options.request.plans_file) else options.plans
        how = [job.search_key, options.oracle, plans, options.best, options.unconstrained]
        return replace(job.placing, key=fingerprint([models, dataset.fingerprint, self.split, trees, how]))

    def _placing_now(self, record: Record) -> TablePosition | None:
        """None if the study no longer has the record's row, or has changed it."""
        then = record.placing
        assert then is not None
        for job in self.everything:
            if (job.placing.row, job.placing.x, job.ensemble) == (then.row, then.x, len(record.models) > 1):
                with suppress(InputError):
                    now = self._placing(job) if self._has_data(job) else then
                    return now if now.key == then.key else None
        return None


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


# `demo`: the main job on synthetic scenes, with no download.


def demo(out: Path, overwrite: bool = False) -> list[Record]:
    data = out / "synth"
    if not (data / MANIFEST).exists():
        say(f"Drawing synthetic scenes in {data}")
        synth(data, overwrite=overwrite)
    for name in DEMO_RECIPES:
        train(load_recipe(str(SHIPPED / f"{name}.yaml")), data, out / name, overwrite=overwrite)
    return [evaluate([out / name], data) for name in DEMO_RECIPES]
