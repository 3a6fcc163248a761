"""Bringing one of a study's runs up to date, from the stages that other rows have finished if it can."""

import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

from captionplan.data.dataset import Dataset
from captionplan.data.storage import written_whole
from captionplan.errors import InputError
from captionplan.progress import say
from captionplan.runs.chain import StageSpec, chain, make_way
from captionplan.runs.run_folder import StageFolder, lock
from captionplan.runtime.devices import Devices
from captionplan.runtime.locks import turn
from captionplan.runtime.stopping import stop, stop_requests
from captionplan.study.jobs import Training
from captionplan.training.train import train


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
        self.folder.mkdir(parents=True, exist_ok=True)
        with turn(self.folder / ".turn"):  # rows of a job array that share a run take turns
            specs = self.specs
            with lock(self.folder):
                make_way(specs, self.training.method, overwrite)
                for spec in specs:
                    if not spec.folder.finished and (twin := self.twin(spec)):
                        _adopt(spec, twin)
            if all(spec.folder.finished for spec in specs):
                return
            if devices.count == 1:
                train(
                    self.training.recipe,
                    self.dataset.folder,
                    self.folder,
                    specs[-1].folder.name,
                    devices=devices,
                )
            else:
                self._train_in_a_child(devices)

    def _train_in_a_child(self, devices: Devices) -> None:
        """DDP runs the command line again in each rank, and that must not be the whole study's."""
        with written_whole(recipe := self.folder / "recipe.yaml") as temporary:
            values = self.training.recipe.shared(self.training.recipe.whole())
            temporary.write_text(yaml.safe_dump(values), encoding="utf-8")
        command = [sys.executable, "-m", "captionplan", "train", str(recipe.resolve())]
        command += [
            f"--data={self.dataset.folder}",
            f"--run={self.folder}",
            f"--through={self.training.stages[-1]}",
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
