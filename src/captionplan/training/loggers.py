"""Where a stage's metrics go: always a CSV file, and W&B unless it is disabled."""

import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from csv import DictReader
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.loggers import CSVLogger, Logger, WandbLogger
from lightning.pytorch.loggers.logger import DummyLogger

from captionplan.data.dataset import Dataset
from captionplan.models.captions import Picture
from captionplan.models.recipe import Recipe
from captionplan.models.request import UNSTEERED
from captionplan.runtime.progress import say
from captionplan.runtime.storage import fingerprint, write_text
from captionplan.runtime.wandb_runs import MODES, wandb_run, without_wandb_if_need_be
from captionplan.training.loading import load_method
from captionplan.training.run_folder import StageFolder

SAMPLES = 10


class _Dispensable(WandbLogger):
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        with without_wandb_if_need_be():
            super().log_metrics(metrics, step)


@contextmanager
def loggers(recipe: Recipe, folder: StageFolder, writes: bool) -> Iterator[list[Logger]]:
    if not writes:
        yield [DummyLogger()]  # some callbacks refuse a rank that has none
        return
    csv, settings = CSVLogger(folder.path, name="log"), recipe.logging.in_this_environment()
    if settings.wandb == "disabled":
        yield [csv]
        return
    study, row = recipe.shared([settings.study, settings.row])
    row = row or folder.run.resolve().name
    group = f"{study}/{row}/seed-{recipe.seed}"[-128:] if study else row
    config = recipe.shared(recipe.whole()) | {"study": study, "row": row}
    details: dict[str, Any] = {
        "group": group,
        "job_type": folder.name,
        "name": f"{group}/{folder.name}",
        "config": config,
    }
    details["tags"] = ["resumed"] * folder.has_work  # which W&B does not say of an offline run
    details["id"] = _run_id(folder, f"{fingerprint(group)[:6]}-{folder.name}" if study else folder.name)
    with ExitStack() as stack:
        for mode in dict.fromkeys([settings.wandb, MODES["offline"]]):
            try:
                resume = "allow" if mode == "online" else None
                run = stack.enter_context(
                    wandb_run(replace(settings, wandb=mode), folder.path, resume=resume, **details)
                )
                run.define_metric("*", step_metric="trainer/global_step")
                run.define_metric("val/*", step_metric="epoch")
                break
            except Exception as error:
                say(f"W&B could not start {mode}, and training goes on. {' '.join(str(error).split())[:200]}")
                run = None
        yield [csv] if run is None else [csv, _Dispensable(experiment=run, save_dir=folder.path)]


def curves(folder: StageFolder) -> dict[str, list[float | None]]:
    """Each metric by epoch from 1, from the CSV logs of all of a stage's starts."""
    epochs: dict[int, dict[str, str]] = {}
    for path in sorted(folder.path.glob("log/version_*/metrics.csv"), key=lambda own: own.stat().st_mtime_ns):
        with path.open(encoding="utf-8", newline="") as file:
            epochs |= {int(float(row["epoch"])): row for row in DictReader(file) if row.get("epoch")}
    names = {name for row in epochs.values() for name, cell in row.items() if cell and name and "/" in name}
    rows = [epochs.get(epoch, {}) for epoch in range(1, max(epochs, default=0) + 1)]
    return {
        name: [float(f"{float(row[name]):.4g}") if row.get(name) else None for row in rows]
        for name in sorted(names)
    }


def _run_id(folder: StageFolder, part: str) -> str:
    """Each stage has its own, which it keeps when it resumes."""
    path = folder.path / "wandb-id.txt"
    if not (path.is_file() and folder.has_work):
        given = os.environ.get("WANDB_RUN_ID")
        write_text(path, f"{given}-{part}" if given else secrets.token_hex(4))
    return path.read_text(encoding="utf-8")


def log_samples(logs: Sequence[Logger], checkpoint: Path, dataset: Dataset, device: torch.device) -> None:
    """What the kept weights write for the first validation images, if they can write."""
    for log in logs:
        images = dataset.split("val")[:SAMPLES]
        if images and isinstance(log, WandbLogger) and (model := load_method(checkpoint).on(device)).writes:
            pictures = [Picture(dataset.images[i].id, dataset.stored(i)) for i in images]
            with model.computing():
                found = model.caption(pictures, UNSTEERED)
            rows = [
                [str(dataset.images[i].id), best.outline(), best.caption, dataset.images[i].references[0]]
                for i, (best, *_) in zip(images, found, strict=True)
            ]
            with without_wandb_if_need_be():
                log.log_table("samples", ["image", "plan", "caption", "reference"], rows)
