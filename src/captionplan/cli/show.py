"""Results on standard output. Plain `print` keeps a caption or a file name from being read as markup."""

import json
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from captionplan.data.record import Record
    from captionplan.pipeline.captioning import Captioned

SAMPLES = 6
PLAN_STEPS = 8  # a `full` plan lists every region


def as_json(content: object) -> None:
    print(json.dumps(content, indent=1, default=asdict))


def summary(content: Mapping[str, Any], indent: str = "") -> None:
    for key, value in content.items():
        if key == "plans":
            for entry in value:
                steps = [
                    f"{step['word']} (region {step['region']}: {step['label']})" for step in entry["plan"]
                ]
                _caption(entry["image"], entry["caption"], steps)
        elif isinstance(value, Mapping) and any(isinstance(inner, Mapping) for inner in value.values()):
            print(f"{indent}{key}:")
            summary(value, indent + "  ")
        else:
            line = f"{indent}{key}: {_inline(value)}"
            print(textwrap.fill(line, 100, subsequent_indent=indent + "    ", break_on_hyphens=False))


def record(record: "Record") -> None:
    stages = " + ".join(model["stage"] for model in record.models)
    print(f"{stages} on {record.dataset['name']}, {record.split} split, {record.images} images")
    if record.transfer:
        print("Transfer: the model was trained on another dataset.")
    if record.seen_images:
        print(f"Not held out: the model was trained on {record.seen_images} of these images.")
    if record.oracle:
        print("Oracle: the plans come from the references, so these scores are an upper bound.")
    for name, value in record.scores.items():
        print(f"  {name:<12}{value:6.1f}")
    if record.bad_endings is not None:
        print(f"  {'bad endings':<12}{record.bad_endings:7.1%}")
    order = record.plan_order or {}
    for key, meaning in (("pairs", "Pairs of mentions in order"), ("first", "First mention ranked first")):
        if f"pointer_{key}" in order:
            pointer, confidence = order[f"pointer_{key}"], order[f"confidence_{key}"]
            print(f"{meaning}: pointer {pointer:.1%}, by confidence {confidence:.1%}")


def samples(record: "Record") -> None:
    print()
    for entry in record.captions[:SAMPLES]:
        _caption(entry["image_id"], entry["caption"], entry["plan"])


def captions(results: Iterable["Captioned"]) -> None:
    for result in results:
        _caption(result.image, result.caption, [region.label for region in result.plan])


def _caption(image: object, caption: str, plan: Sequence[str]) -> None:
    steps = [*plan[:PLAN_STEPS], "..."] if len(plan) > PLAN_STEPS else plan
    print(f"{image}\n  plan:    {' > '.join(steps) or '(none)'}\n  caption: {caption}")


def _inline(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {_inline(inner)}" for key, inner in value.items())
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
