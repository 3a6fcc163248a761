"""The one module that knows the past. It brings an older stored file up to date as the file is read.

To change a format, raise its version and add a function to STEPS. To add a recipe key that changes what a
model learns or writes, add it to ADDED, with the value that means what the code did before.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import Any

Stored = dict[str, Any]

# Never change a value here. It says what older files meant, whatever the default is now.
# fmt: off
_TUNING = dict(  # noqa: C408
    min_count=3, max_steps=8, least_kept=0.2, most_kept=1.1, hidden_steps=0.02, probe_hidden=0.15,
    scst_plans=8, copy_scale=4.0, prompt="a photo of {}.", cue_scale=50.0, cue_width=32, sharpness=2.0,
    ridge=0.2, probed_from=3, flattening=0.7, length_power=0.3, retrieval_temperature=0.5, raking_steps=10,
    raking_rate=0.3, raking_decay=0.3, raking_floor=0.02, documents=1000, captions_a_document=5,
    draft_words=40, draft_steps=6, shortest_draft=0.7, longest_draft=1.3, draft_temperature=1.0,
    rarest=0.001, unlike_references=4, plan_steps=6, support=0.3, doubted_below=0.135, doubt_floor=0.01,
    seldom=0.15, broken_penalty=0.5, restated_penalty=1.0, spare=12, most_spare=100, most_shared=0.5,
    recognised=0.2, typed_probability=0.6, typed_beam=6, seen=0.25, sure_enough=0.05,
)
_LOCATING = dict(  # noqa: C408
    shown_from=0.02, one_of_several=0.25, shortlist=16, likeness_weight=30.0, planner_weight=1.0,
    overlap_weight=4.0,
)
_FOR_WINDOWS = ("margin", "lead_weight", "least_probability")  # in `tuning`, before there was a locator
_NAMING = dict(  # noqa: C408
    bank="none", slotted_captions=0.25, short_captions=0.1, usual_weight=0.6, everyday_bonus=0.01,
    own_bonus=0.042, sharpness=120.0, specific_from=0.45, sure_from=0.5, doubted_below=0.0002,
    medium_lead=0.022, medium_lag=0.035, taught_from=1.3, lead_weight=15.0, strange_from=-0.15,
    strange_if_agreed=0.1, narrowed_from=-0.7, unsure_from=-0.52, context_from=0.25, seen_from=0.1,
    animals_checked_from=-1.2, animal_by_planner=0.7, animal_by_bank=0.002, common_from=0.001,
)
ADDED: dict[str, Stored] = {  # by model, and for any
    "": {
        "data": {"held_out": []},
        "decoding": {
            "search": "beam", "diversity": 0.5, "top_p": 0.9, "top_k": 10, "temperature": 1.0, "seed": 0,
        },
        "captioner": {"scheduled_sampling": 0.0},
        "scst": {"reward": "cider", "best_by": "reward"},
        "joint": {"best_by": "cider"},
    },
    "hsplan": {"model": {"planner": "", "guessed_plans": False}},
    "wordplan": {
        "model": {
            "heads": 8, "feed_forward": 2048, "decoder_layers": 3, "plan": "ordered", "text": True,
            "vocabulary": 4096, "plan_words": 2000, "probe_photos": 6000,
            "tuning": _TUNING, "naming": _NAMING, "locating": _LOCATING,
        },
        "text": {"seed": None},
        "planner": {"seed": None},
        "captioner": {"text_captions": 2},
        "picking": {
            "candidates": 32, "source": "writer", "retrieved": 200, "min_probability": 0.12, "mutual": 0.1,
            "doubt": 0.05, "fluency": 0.0, "unfound": 0.0, "found_from": 0.5, "miscounted": 0.0,
        },
    },
    "aat": {"model": {"heads": 8, "attention_steps": 4, "time_cost": 1e-4}},
    "gcn-lstm": {"model": {"graph": "spatial"}},
    "sgae": {"model": {"graph": "spatial", "dictionary": 10000, "neighbours": 2}},
    "eta": {"model": {"attributes": 20}},
}
# fmt: on


def up_to_date(kind: str, version: int, content: Stored) -> None:
    """Change, in place, what a file of that `kind` and `version` holds."""
    while step := STEPS.get((kind, version)):
        step(content)
        version += 1
    for model, settings in _settings_in(kind, content):
        if ":" not in model:  # a user's own stages may have other keys
            _add_keys(model, settings)


def without_added_keys(settings: Stored) -> Stored:
    """Less the added keys that mean what older files did. Ids are made from this, so that they last."""
    kept = deepcopy(settings)
    for added in (ADDED[""], ADDED.get(settings["model"]["name"], {})):
        for name in added.keys() & kept.keys():
            kept[name] = _without(kept[name], added[name])
    return {name: section for name, section in kept.items() if (name, section) != ("picking", {})}


def _without(section: Stored, added: Stored) -> Stored:
    return {
        key: _without(value, added[key]) if isinstance(added.get(key), dict) else value
        for key, value in section.items()
        if key not in added or value != added[key]
    }


def _settings_in(kind: str, content: Stored) -> Iterator[tuple[str, Stored]]:
    """Each recipe, or part of one, with its model's name."""
    if kind == "stage":
        yield content["model"]["name"], content
    elif kind in ("checkpoint", "export"):
        yield content["recipe"]["model"]["name"], content["recipe"]
    elif kind == "record" and content["models"][0]["parameters"] is not None:
        yield content["models"][0]["recipe"]["model"]["name"], content["search"]
        for model in filter(None, [*content["models"], content.get("phrases_from")]):
            yield model["recipe"]["model"]["name"], model["recipe"]


def _add_keys(model: str, settings: Stored) -> None:
    if model == "wordplan" and "decoding" in settings:
        settings.setdefault("picking", {})
    for key in _FOR_WINDOWS if model == "wordplan" else ():
        settings.get("model", {}).get("tuning", {}).pop(key, None)
    for added in (ADDED[""], ADDED.get(model, {})):
        for name in added.keys() & settings.keys():
            settings[name] = _with(settings[name], added[name])


def _with(section: Stored, added: Stored) -> Stored:
    inner = {key: _with(section.get(key, {}), own) for key, own in added.items() if isinstance(own, dict)}
    return section | deepcopy({key: value for key, value in added.items() if key not in section}) | inner


def _model_2(content: Stored) -> None:
    """Word plans gained the parts that an export fills, and the papers' folders moved."""
    for key, nothing in dict[str, Any](tagger=None, synonyms=[], spellings={}).items():
        content.setdefault(key, nothing)
    model, weights = content["recipe"]["model"], content["weights"]
    if model["name"].startswith("captionplan.methods."):
        model["name"] = model["name"].replace("methods", "models", 1)
    if "planner.library.tokens" in weights:
        parts = {
            "library.statistics": ["captions", "words", "steps", "neighbours", "endings"],
            "probe.distilled": ["blends", "weights"],
        }
        for name in (f"planner.{part}.{buffer}" for part, buffers in parts.items() for buffer in buffers):
            weights.setdefault(name, weights["planner.probe.means"].new_empty(0))


def _record_2(content: Stored) -> None:
    """A record came to name its metrics, and not only their scores."""
    if not content.get("metrics"):
        names = ("BLEU" if score.startswith("BLEU") else score for score in content["scores"])
        content["metrics"] = list(dict.fromkeys(names))


STEPS: dict[tuple[str, int], Callable[[Stored], None]] = {
    ("checkpoint", 1): _model_2,
    ("export", 1): _model_2,
    ("record", 1): _record_2,
}


def began_with_the_first_default(cost: Sequence[Stored]) -> bool:
    """Whether a model was tuned from the word plans that first shipped, which had read Flickr8k."""
    return [(stage["stage"], stage["seconds"]) for stage in cost[:2]] == [("text", 515.2), ("planner", 69.1)]


def ends_in_zeros(arrays: Sequence[Any]) -> bool:
    """An export of version 1 has no checksum. This tells whether zeros take over within one of its arrays."""
    zeros = 0
    for array in reversed(arrays):
        stored = array.tobytes()
        kept = len(stored.rstrip(b"\0"))
        zeros += 0 if array.dtype == bool else len(stored) - kept
        if kept:
            return zeros >= 16 and kept < len(stored)  # which no training leaves
    return True
