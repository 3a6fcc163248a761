"""A record's file name, which says how its evaluation differs from the plain one."""

import re
from collections.abc import Sequence

from captionplan.data.record import Record
from captionplan.data.storage import fingerprint, slug
from captionplan.methods.base import Method
from captionplan.metrics.catalogue import USUAL
from captionplan.runs.recipe import stored_recipe
from captionplan.settings import flatten

CHANGES_IN_A_NAME = 2


def record_name(record: Record, first: Method, metrics: Sequence[str]) -> str:
    """Evaluations that differ get different names, so that none replaces another's record."""
    words = [first.checkpoint.stage, record.split]
    if record.oracle:
        words += ["oracle", record.oracle]
    if (trees := record.dataset.get("trees")) not in (None, first.checkpoint.dataset.get("trees")):
        words.append(f"trees_{trees}")
    usual = flatten(stored_recipe(first.checkpoint.recipe).whole()) | {
        "best": 1,
        "plans": None,
        "unconstrained": False,
    }
    searched = flatten(record.search) | flatten(first.recipe.whole())
    changed = {key: value for key, value in searched.items() if value != usual[key]}
    if len(changed) > CHANGES_IN_A_NAME:
        changed = {"search": fingerprint(changed)[:6]}
    words += [
        f"{key.rpartition('.')[2]}_{re.sub('[: /]', '_', str(value))[-60:]}" for key, value in changed.items()
    ]
    if set(metrics) != set(USUAL):
        words += sorted(map(slug, metrics))
    if objects := record.dataset.get("objects"):
        words.append(f"objects_{objects[:6]}")
    if record.phrases_from:
        words += ["phrases", record.phrases_from["id"][:6]]
    if record.transfer:
        words += ["transfer", record.dataset["fingerprint"][:6]]
    if len(record.models) > 1 or first.path.name != "model.ckpt":
        words.append(fingerprint([model["id"] for model in record.models])[:6])
    return "-".join(words) + ".json"
