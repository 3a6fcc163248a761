"""Which stages a `train` command stands for, and whether the run folder's finished ones are the same."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from captionplan.data.dataset import Dataset
from captionplan.data.storage import fingerprint
from captionplan.errors import InputError
from captionplan.pipeline.recipe import STAGES, Recipe, flatten
from captionplan.pipeline.run_folder import StageFolder, stage_folders


@dataclass(frozen=True)
class Link:
    """A stage, identified by everything that can change its weights."""

    folder: StageFolder
    settings: dict[str, Any]

    @property
    def reference(self) -> dict[str, str]:
        return {"stage": self.folder.name, "id": fingerprint(self.settings)}


def chain(
    run: Path, recipe: Recipe, dataset: Dataset, stages: Sequence[str], parent: dict[str, str] | None
) -> list[Link]:
    plain = asdict(recipe)
    del plain["data"]["workers"]
    links = []
    for name in stages:
        # The beam decides validation CIDEr-D, and so which epoch is kept.
        by_loss = name == "pointer" or plain[name].get("best_by") == "loss"
        sections = ["seed", "data", "model", name, *([] if by_loss else ["decoding"])]
        settings = {key: plain[key] for key in sections} | {"dataset": dataset.fingerprint, "parent": parent}
        links.append(Link(StageFolder(run, name), settings))
        parent = links[-1].reference
    return links


def make_way(links: Sequence[Link], init: Path | None, overwrite: bool) -> None:
    """Refuse to train over different work. With `overwrite`, discard it and the stages that came after."""
    for link in links:
        folder = link.folder
        if folder.has_work and folder.settings() == link.settings:
            continue
        onwards = stage_folders(folder.run)[STAGES.index(folder.name) :]
        in_the_way = [other for other in onwards if other.has_work]
        if in_the_way and not overwrite:
            raise InputError(_conflict(link, in_the_way, links))
        if init is not None and any(
            init.resolve().is_relative_to(other.path.resolve()) for other in in_the_way
        ):
            raise InputError(
                f"--overwrite would delete {init}, which is the starting point. Use another --run."
            )
        for other in reversed(in_the_way):
            other.discard()
        return


def _conflict(link: Link, in_the_way: Sequence[StageFolder], links: Sequence[Link]) -> str:
    folder, names = link.folder, ", ".join(other.name for other in in_the_way)
    if folder.has_work:
        old, new = flatten(folder.settings()), flatten(link.settings)
        changes = [
            f"  {key}: {old.get(key)} -> {new.get(key)}" for key in old | new if old.get(key) != new.get(key)
        ]
        lines = [f"{folder.path} was trained with other settings:", *changes]
    else:
        lines = [
            f"{folder.run} has no {folder.name} stage, but has later ones that were not trained from it."
        ]
    position = links.index(link)
    reuse = f" with --init {links[position - 1].folder.path}" if position else ""
    return "\n".join([*lines, f"Use another --run{reuse}, or add --overwrite to discard {names}."])
