"""`doctor`: what this machine has, and whether each of its devices gives the CPU's results."""

import json
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from platformdirs import user_cache_path

from captionplan.data.synthetic import synth
from captionplan.experiments.evaluate import evaluate
from captionplan.metrics import java
from captionplan.models.catalogue import METHODS
from captionplan.models.checkpoint import Checkpoint
from captionplan.runtime import hardware
from captionplan.runtime.devices import Devices
from captionplan.runtime.errors import InputError
from captionplan.runtime.privacy import without_paths
from captionplan.runtime.progress import collected, say
from captionplan.text import parsers
from captionplan.training.recipes import load_recipe
from captionplan.training.run_folder import stage_folders
from captionplan.training.train import train
from captionplan.vision import pretrained

TRIED = (*METHODS, "transformer")
SCENES, SECONDS = 100, 600
# Of a validation loss from the CPU's, as a share of it, and the share of captions that have to be the CPU's.
TOLERANCE = {"fp32": (0.02, 0.9), "bf16": (0.1, 0.5)}


@dataclass(frozen=True)
class Check:
    device: str
    method: str
    ok: bool
    note: str


@dataclass(frozen=True)
class Examination:
    machine: dict[str, Any]
    checks: list[Check]
    ok: bool


def examine(gpus: int | None = None, cpus: int | None = None) -> Examination:
    """By default it tries every GPU. `cpus` also tries that many processes together."""
    try:
        present, checks = hardware.gpu_count(), []
    except InputError as error:
        present, checks = 0, [Check("GPU", "driver", False, str(error))]
    if gpus and gpus > present and not checks:
        raise InputError(f"--gpus asks for {gpus}, and this machine has {present}.")
    count = min(gpus or present, present)
    visible = hardware.visible_gpus(count)
    native = hardware.resolved("auto", torch.device("cuda" if count else "cpu"))
    alone = [
        (f"GPU {n} {own}", gpu, own)
        for n, gpu in enumerate(visible)
        for own in dict.fromkeys(["fp32", native])
    ]
    alone = alone or [("CPU bf16", "", "bf16")] * (native == "bf16")
    together = [("NCCL", ",".join(visible), f"--gpus={count}")] * (count > 1)
    together += [("gloo", "", f"--cpus={cpus}")] * bool(cpus and cpus > 1)

    say("Training each method for a few steps. It takes a minute or two.")
    with TemporaryDirectory() as name, ThreadPoolExecutor(max(1, len(alone))) as pool:
        synth((folder := Path(name)) / "data", SCENES)
        checks += _child(folder, "CPU", "", "fp32")
        if all(check.ok for check in checks if check.device == "CPU"):
            checks += [check for own in pool.map(lambda own: _child(folder, *own), alone) for check in own]
            checks += [_together(folder, method, *own) for own in together for method in TRIED]
    return Examination(without_paths(_machine(present)), checks, all(check.ok for check in checks))


def _machine(gpus: int) -> dict[str, Any]:
    driver = None
    if shutil.which("nvidia-smi"):
        asked = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        driver = subprocess.run(asked, capture_output=True, text=True, check=False).stdout.partition("\n")[0]
    cards = map(torch.cuda.get_device_properties, range(gpus))
    cached = {
        name: try_to_load_from_cache(name, pretrained.WEIGHTS, revision=own.revision)
        for name, own in pretrained.PINNED.items()
    }
    cache = user_cache_path("captionplan")
    return {
        "captionplan": f"{metadata.version('captionplan')} at {hardware.commit() or 'an unknown commit'}",
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "libraries": {
            name: metadata.version(name) for name in ("torch", "lightning", "transformers", "numpy", "h5py")
        },
        "cpu": f"{torch.cpu.get_capabilities().get('cpu_name')}, {torch.get_num_threads()} threads",
        "driver": driver or "none",
        "cuda": torch.version.cuda or "not in this torch",
        "devices": [f"{own.name} ({own.total_memory / 1e9:.0f} GB)" for own in cards]
        + ["Apple's GPU, for backbones"] * torch.backends.mps.is_available(),
        "precision": hardware.resolved("auto", torch.device("cuda" if gpus else "cpu")),
        "java": java.probe("METEOR") or "METEOR can run",
        "parser": " and ".join(parsers.usable()) or "none",
        "caches": {
            "backbones": [name for name, path in cached.items() if isinstance(path, str)],
            "own_mb": round(sum(path.stat().st_size for path in cache.rglob("*") if path.is_file()) / 1e6),
        },
    }


def _changes(method: str, precision: str) -> list[str]:
    """With no dropout, every device takes the same steps."""
    recipe = load_recipe(f"{method}-tiny")
    changes = [f"{stage}.epochs=1" for stage in recipe.stages] + [
        f"precision={precision}",
        "logging.wandb=disabled",
    ]
    return changes + [f"model.{key}=0" for key in recipe.model if "dropout" in key]


def _run(arguments: list[str], gpus: str) -> tuple[str, str | None]:
    """What a Python process printed, and its fault if it had one."""
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": gpus, "OMP_NUM_THREADS": "1"}
    try:
        ended = subprocess.run(
            [sys.executable, "-m", *arguments],
            capture_output=True,
            text=True,
            env=environment,
            timeout=SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return "", f"it had not ended after {SECONDS} s"
    return ended.stdout, " / ".join(ended.stderr.splitlines()[-3:]) or "it died" if ended.returncode else None


def _child(folder: Path, device: str, gpus: str, precision: str) -> list[Check]:
    printed, fault = _run([__name__, str(folder), device, precision], gpus)
    checks = [Check(**json.loads(line)) for line in printed.splitlines() if line.startswith("{")]
    return checks + [Check(device, method, False, fault) for method in TRIED[len(checks) :] if fault]


def _together(folder: Path, method: str, device: str, gpus: str, option: str) -> Check:
    run = folder / device / method
    command = ["captionplan", "train", f"{method}-tiny", f"--data={folder / 'data'}", f"--run={run}", option]
    _, fault = _run([*command, *_changes(method, "fp32")], gpus)
    gap = 0.0 if fault else _gap(run, folder / "CPU" / method)
    return Check(
        device,
        method,
        not fault and gap <= TOLERANCE["fp32"][0],
        fault or f"losses within {gap:.2%} of the CPU's",
    )


def _gap(run: Path, other: Path) -> float:
    losses = [
        [
            value
            for stage in stage_folders(own)
            for key, value in Checkpoint.load(stage.checkpoint).validation.items()
            if "loss" in key
        ]
        for own in (run, other)
    ]
    return max(abs(ours / theirs - 1) for ours, theirs in zip(*losses, strict=True) if theirs)


def _alone(folder: Path, device: str, method: str, precision: str) -> Check:
    """It trains here, and decodes the CPU's model here."""
    run, usual, data = folder / device / method, folder / "CPU" / method, folder / "data"
    train(load_recipe(f"{method}-tiny", _changes(method, precision)), data, run, devices=Devices.choose())
    record = evaluate([usual], data, "val", changes=[f"precision={precision}"])
    captions, kept = [entry["caption"] for entry in record.captions], folder / f"{method}.json"
    if run == usual:
        kept.write_text(json.dumps(captions))
        return Check(
            device,
            method,
            all(captions),
            f"trained {len(stage_folders(run))} stages, and wrote {len(captions)} captions",
        )
    same = sum(map(str.__eq__, captions, json.loads(kept.read_text()))) / len(captions)
    gap, (most, least) = _gap(run, usual), TOLERANCE[precision]
    return Check(
        device,
        method,
        gap <= most and same >= least,
        f"losses within {gap:.2%} of the CPU's, and {same:.0%} of its captions",
    )


if __name__ == "__main__":
    for tried in TRIED:
        try:
            with collected():
                result = _alone(Path(sys.argv[1]), sys.argv[2], tried, sys.argv[3])
        except Exception as failure:
            result = Check(sys.argv[2], tried, False, f"{type(failure).__name__}: {str(failure)[:300]}")
        print(json.dumps(vars(result)), flush=True)
