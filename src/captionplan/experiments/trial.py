"""`trial`: one point of a W&B sweep. It is scored on validation, so that no sweep can select on test."""

from collections.abc import Sequence
from pathlib import Path

from captionplan.data.dataset import Dataset
from captionplan.experiments.evaluate import evaluate
from captionplan.experiments.record import Record
from captionplan.runtime.errors import InputError
from captionplan.runtime.storage import fingerprint, slug
from captionplan.runtime.wandb_runs import wandb_run
from captionplan.training.recipes import fitting, load_recipe
from captionplan.training.train import train


def trial(settings: Sequence[str], data: Path, root: Path, through: str | None = None) -> Record:
    names = [own.removeprefix("recipe=") for own in settings if own.startswith("recipe=")]
    if len(names) != 1:
        raise InputError("Name one recipe among the settings, as in recipe=transformer-coco.")
    name, changes = fitting(names[0], Dataset.load(data)), sorted(set(settings) - {f"recipe={names[0]}"})
    logging = load_recipe(name, changes).logging.in_this_environment()
    run = root / f"{slug(Path(name).stem)}-{fingerprint(changes)[:6]}"
    train(load_recipe(name, [*changes, "logging.wandb=disabled"]), data, run, through)
    record = evaluate([run], data, "val", through)
    if logging.wandb != "disabled":  # an agent has named the run, and the sweep that it is in
        with wandb_run(logging, run, job_type="trial", group=Path(name).stem) as logged:
            logged.log({f"val/{score}": value for score, value in record.scores.items()})
    return record
