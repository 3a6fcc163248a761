"""`export`: a model as a folder for Hugging Face's Hub, with a card that is filled from its records."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from captionplan import shipped
from captionplan.data.checkpoint import Checkpoint
from captionplan.data.exported import CONFIG, WEIGHTS, save_exported
from captionplan.data.record import Record
from captionplan.data.storage import fingerprint, write_text
from captionplan.methods.base import Method
from captionplan.reports.model_card import model_card
from captionplan.runs.loading import load_method
from captionplan.runs.run_folder import records_folder
from captionplan.runtime.outputs import check_free
from captionplan.runtime.privacy import without_paths

CARD = "README.md"
PHOTOS = "photos"  # in a checkpoint's `seen`: digests of files. Its other entries are only numbers of rows
# Recipe keys that name the maker's files, code and projects, and what an export has for them.
PRIVATE: dict[str, Any] = {
    "callbacks": [],
    "logging": {"project": "captionplan", "study": "", "row": ""},
    "scoring": {"objects": None, "photos": None},
}


def export(run: Path, out: Path, stage: str | None = None, overwrite: bool = False) -> None:
    check_free(out, [WEIGHTS, CONFIG, CARD], overwrite)
    model = load_method(run, stage, only_to_caption=True)
    model.check_writes()
    parameters = sum(weights.numel() for weights in model.network.parameters())
    shared = _shared(model)
    card = model_card(shared, parameters, _records(model), _terms(shared), shared.id != model.checkpoint.id)
    save_exported(out, shared.plain())
    write_text(out / CARD, card)


def _shared(model: Method) -> Checkpoint:
    """With an id of its own if its weights are not the run's, so that their records are kept apart."""
    own, weights = model.checkpoint, model.shared_weights()
    same = all(name in own.weights and own.weights[name].equal(new) for name, new in weights.items())
    return replace(
        own,
        id=own.id if same else fingerprint([own.id, "export"]),
        weights=weights,
        recipe=without_paths(_public(own.recipe)) | {"model": own.recipe["model"]},
        dataset=without_paths(own.dataset),
        seen={key: rows for key, rows in own.seen.items() if key != PHOTOS},
    )


def _public(recipe: dict[str, Any]) -> dict[str, Any]:
    kept = {key: _public(value) if isinstance(value, dict) else value for key, value in recipe.items()}
    for key in kept.keys() & PRIVATE.keys():
        kept[key] = kept[key] | PRIVATE[key] if isinstance(kept[key], dict) else PRIVATE[key]
    return kept


def _terms(checkpoint: Checkpoint) -> str | None:
    """Those of the shipped models, if its training began with one of theirs."""
    histories = (Checkpoint.load(shipped.path(name)).cost for name in shipped.names())
    if any(checkpoint.cost[: len(history)] == history for history in histories):
        return (shipped.FOLDER / "LICENSE.txt").read_text(encoding="utf-8")
    return None


def _records(model: Method) -> list[Record]:
    """Of these very weights alone."""
    found = map(Record.load, sorted(records_folder(model.path).glob(f"{model.checkpoint.stage}-*.json")))
    return [r for r in found if r.scores and [own["id"] for own in r.models] == [model.checkpoint.id]]
