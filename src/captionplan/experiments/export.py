"""`export`: a model as a folder for Hugging Face's Hub, with a card that is filled from its records."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from captionplan import shipped
from captionplan.experiments.record import Record
from captionplan.experiments.tables import as_markdown_text, markdown, tables_of
from captionplan.models.checkpoint import CONFIG, WEIGHTS, Checkpoint, save_exported
from captionplan.models.method import Method
from captionplan.runtime.migrations import began_with_the_first_default
from captionplan.runtime.privacy import without_paths
from captionplan.runtime.storage import check_free, fingerprint, write_text
from captionplan.training.loading import load_method
from captionplan.training.run_folder import records_folder

# The README of an exported model, with the header that Hugging Face's Hub reads.

CARD = """---
{header}---

# An image captioner: {model}

It was made with captionplan, has {parameters:.1f} million parameters, and knows {words:,} words.
It reads features from {features}.

```sh
captionplan caption photo.jpg --run THIS_FOLDER
```

In Python, use `captionplan.load(THIS_FOLDER)`. A model that learnt from imported features needs `--data` and
`--image` in place of a photo.

## Training

It was last trained on {dataset}. `config.json` has its recipe.

| stage | epochs | minutes | device |
|---|--:|--:|---|
{stages}

## Scores

{scores}

## Terms and limits

{terms}

Any trained model can repeat what it learnt, the more so if it learnt from few captions. This folder has no
list of its training captions and no vector of a training photo. It does have their words, names included, and
may have their commonest phrases. Someone who has a photo may be able to tell that it was trained on.

It has the biases of its captions, and can name things that are not there.
"""


class Terms(NamedTuple):
    header: dict[str, str]
    text: str


RESEARCH = Terms(
    {"license": "other", "license_name": "non-commercial-research", "license_link": "README.md"},
    """It is, or was tuned from, a model that learnt from Flickr8k (Hodosh, Young and Hockenmaier 2013), so it
is for non-commercial research only.""",
)
CREDITED = Terms(
    {"license": "cc-by-4.0"},
    """It is, or was tuned from, captionplan's default model, which is under CC BY 4.0 and learnt from COCO
(Lin et al. 2014, Chen et al. 2015). The terms of any data that it was tuned on apply too.""",
)
UNCHOSEN = Terms(
    {"license": "unknown"},
    """Its maker has not chosen a licence. To choose one, set `license` at the top of this file, within
the terms of the data that it learnt from.""",
)
OF_THE_RUN = """These are the scores of the run that it was exported from. What that kept of its training data
has been summarised, so some captions differ. `captionplan evaluate` scores this folder itself."""


def model_card(
    checkpoint: Checkpoint, parameters: int, records: Sequence[Record], terms: Terms, changed: bool
) -> str:
    """If it is `changed`, the `records` are of the model before that."""
    model = checkpoint.recipe["model"]["name"]
    header = {"library_name": "captionplan", "pipeline_tag": "image-to-text", "tags": ["image-captioning"]}
    stages = [
        f"| {cost['stage']} | {cost['epochs']} | {cost['seconds'] / 60:.1f} "
        f"| {as_markdown_text(cost['device'])} |"
        for cost in checkpoint.cost
    ]
    tables = [markdown(table) for table in tables_of(records) if not table.quoted]
    if tables and changed:
        tables.insert(0, OF_THE_RUN + "\n")
    return CARD.format(
        terms=terms.text,
        header=yaml.safe_dump(header | terms.header, sort_keys=False),
        model=as_markdown_text(model),
        parameters=parameters / 1e6,
        words=len(checkpoint.vocabulary),
        features=as_markdown_text(without_paths(str(checkpoint.reads))),
        dataset=as_markdown_text(checkpoint.dataset["name"]),
        stages="\n".join(stages),
        scores="\n".join(tables).strip() or "No record of `captionplan evaluate` was found for it.",
    )


README = "README.md"
PHOTOS = "photos"  # in a checkpoint's `seen`: digests of files. Its other entries are only numbers of rows
# Recipe keys that name the maker's files, code and projects, and what an export has for them.
PRIVATE: dict[str, Any] = {
    "callbacks": [],
    "logging": {"project": "captionplan", "study": "", "row": ""},
    "scoring": {"objects": None, "photos": None},
}


def export(run: Path, out: Path, stage: str | None = None, overwrite: bool = False) -> None:
    check_free(out, [WEIGHTS, CONFIG, README], overwrite)
    model = load_method(run, stage, only_to_caption=True)
    model.check_writes()
    parameters = sum(weights.numel() for weights in model.network.parameters())
    shared = _shared(model)
    card = model_card(shared, parameters, _records(model), _terms(shared), shared.id != model.checkpoint.id)
    save_exported(out, shared.plain())
    write_text(out / README, card)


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


def _terms(checkpoint: Checkpoint) -> Terms:
    """Those of a shipped model, if its training began with that one's."""
    for name in shipped.names():
        history = Checkpoint.load(shipped.path(name)).cost
        if checkpoint.cost[: len(history)] == history:
            return CREDITED if name in shipped.FOR_ANY_USE else RESEARCH
    return RESEARCH if began_with_the_first_default(checkpoint.cost) else UNCHOSEN


def _records(model: Method) -> list[Record]:
    """Of these very weights alone."""
    found = map(Record.load, sorted(records_folder(model.path).glob(f"{model.checkpoint.stage}-*.json")))
    return [r for r in found if r.scores and [own["id"] for own in r.models] == [model.checkpoint.id]]
