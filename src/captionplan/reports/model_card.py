"""The README of an exported model, with the header that Hugging Face's Hub reads."""

from collections.abc import Sequence

import yaml

from captionplan.data.checkpoint import Checkpoint
from captionplan.data.record import Record
from captionplan.reports.formats import as_markdown_text, markdown
from captionplan.reports.tables import tables_of
from captionplan.runtime.privacy import without_paths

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
INHERITED = """It is, or was tuned from, a model that ships with captionplan, so it is for non-commercial
research only. These are those models' terms:

```text
{}
```"""
UNCHOSEN = """Its maker has not chosen a licence. To choose one, set `license` at the top of this file, within
the terms of the data that it learnt from."""
OF_THE_RUN = """These are the scores of the run that it was exported from. What that kept of its training data
has been summarised, so some captions differ. `captionplan evaluate` scores this folder itself."""


def model_card(
    checkpoint: Checkpoint, parameters: int, records: Sequence[Record], terms: str | None, changed: bool
) -> str:
    """`terms` are any that it inherits. If it is `changed`, the `records` are of the model before that."""
    model = checkpoint.recipe["model"]["name"]
    header = {"library_name": "captionplan", "pipeline_tag": "image-to-text", "tags": ["image-captioning"]}
    header["license"] = "other" if terms else "unknown"
    if terms:
        header |= {"license_name": "non-commercial-research", "license_link": "README.md"}
    stages = [
        f"| {cost['stage']} | {cost['epochs']} | {cost['seconds'] / 60:.1f} "
        f"| {as_markdown_text(cost['device'])} |"
        for cost in checkpoint.cost
    ]
    tables = [markdown(table) for table in tables_of(records) if not table.quoted]
    if tables and changed:
        tables.insert(0, OF_THE_RUN + "\n")
    return CARD.format(
        terms=INHERITED.format(terms.strip()) if terms else UNCHOSEN,
        header=yaml.safe_dump(header, sort_keys=False),
        model=as_markdown_text(model),
        parameters=parameters / 1e6,
        words=len(checkpoint.vocabulary),
        features=as_markdown_text(without_paths(str(checkpoint.reads))),
        dataset=as_markdown_text(checkpoint.dataset["name"]),
        stages="\n".join(stages),
        scores="\n".join(tables).strip() or "No record of `captionplan evaluate` was found for it.",
    )
