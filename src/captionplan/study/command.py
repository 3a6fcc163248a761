"""From `study`'s arguments to its jobs."""

from collections.abc import Sequence
from pathlib import Path

from captionplan.data.dataset import Dataset
from captionplan.errors import InputError
from captionplan.ingest.synthetic import KIND
from captionplan.progress import say
from captionplan.study.jobs import Expansion
from captionplan.study.spec import Which, read_study


def load_datasets(data: Path, other: Path | None) -> dict[Which, Dataset]:
    folders: dict[Which, Path | None] = {"main": data, "other": other}
    return {which: Dataset.load(folder) for which, folder in folders.items() if folder}


def load_study(
    name: str,
    dataset: Dataset,
    overrides: Sequence[str] = (),
    size: str | None = None,
    recipe: str | None = None,
    seeds: str | None = None,
) -> Expansion:
    if size is None and dataset.features.kind.source == KIND.source:
        say("The scenes are synthetic, so $size is tiny.")
        size = "tiny"
    if recipe and Path(recipe).is_file():  # a study's own recipes are looked for beside it
        recipe = str(Path(recipe).resolve())
    path, study = read_study(name, size=size, recipe=recipe, seeds=seeds)
    if recipe and all(row.recipe or row.of or row.results for row in study.rows):
        raise InputError(f"Each row of {path} names its own recipe. Choose among those with --size.")
    return Expansion(path, study, overrides)
