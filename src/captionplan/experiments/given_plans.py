"""`evaluate --plans FILE`: each image's plan from a file, fitted to the model."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from captionplan.data.batch import NO_REGION
from captionplan.data.dataset import Dataset
from captionplan.data.readers.plans import read_plan_rows
from captionplan.models.captions import PlanStep, read_plan
from captionplan.models.method import Method
from captionplan.runtime.errors import InputError, some
from captionplan.runtime.progress import say
from captionplan.runtime.storage import fingerprint
from captionplan.text.tokens import tokenize
from captionplan.vision.ids import match

MOST_STEPS = 1000

GivenPlans = dict[int, list[PlanStep]]  # by the image's place in the dataset


def read_plans(path: Path, dataset: Dataset, images: Sequence[int]) -> GivenPlans:
    """The file may have other images too."""
    rows = read_plan_rows(path)
    namings = [
        [str(own.id) for own in dataset.images],
        [dataset.features.ids[own.row] for own in dataset.images],
    ]
    plans, wanted = GivenPlans(), set(images)
    for row, image in zip(rows, match([[str(row.image) for row in rows]], namings), strict=True):
        if image in plans:
            raise InputError(f"{row.place}: {row.image} already has a plan. Keep one for each image.")
        if image is not None and image in wanted:
            try:
                plans[image] = _steps(row.plan)
            except InputError as error:
                raise InputError(f"{row.place}: {error}") from error
    if missing := [dataset.images[image].id for image in images if image not in plans]:
        raise InputError(
            f"{path} has no plan for {len(missing)} of the {len(images)} {dataset.images[images[0]].split} "
            f"images: {some(missing)}. Its ids look like {rows[0].image}. Check --split."
        )
    return {image: plans[image] for image in images}


def name_of(path: Path, plans: GivenPlans) -> str:
    """For a record, which has to tell one file from another of its name."""
    return f"{path.name} {fingerprint([list(map(str, plan)) for plan in plans.values()])[:6]}"


def fitted(model: Method, dataset: Dataset, plans: GivenPlans) -> dict[int, Any]:
    """Each image's `Picture.given`."""
    given = {}
    for image, plan in plans.items():
        picture = model.picture(dataset, image)
        given[image] = model.take_plan(picture, model.with_words(picture, plan))
    steps = sum(map(len, plans.values()))
    if steps and not any(given.values()):
        first = next(step for plan in plans.values() for step in plan)
        raise InputError(
            f"No step of the plans, such as '{first}', names one region. Put commas between steps."
        )
    if lost := steps - sum(map(len, given.values())):
        say(f"{lost} of the {steps} steps name nothing that their image has a region for, and are left out.")
    return given


def _steps(plan: Any) -> list[PlanStep]:
    plan = _from_text(plan) if isinstance(plan, str) else plan
    listed = [] if plan is None else plan if isinstance(plan, list) else [plan]
    if len(listed) > MOST_STEPS:
        raise InputError(f"A plan has at most {MOST_STEPS:,} steps.")
    steps = [step for part in listed for step in _step(part)]
    regions = [step.region for step in steps if step.region is not None and not step.label]
    if len(set(regions)) < len(regions):
        raise InputError("The plan has a region twice. Name each once.")
    return steps


def _from_text(text: str) -> list[Any]:
    """A cell may hold a list as Python, pandas or NumPy prints one."""
    text = re.sub(r"np\.\w+\(([^()]*)\)", r"\1", text).strip()
    if not text.startswith(("[", "(")):
        parts = re.split(r"[,;>|\t\n→]|->", "" if text.lower() == "nan" else text)
        return [part for part in parts if part.strip()]
    with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
        is_json = '"' in text and "'" not in text
        found = json.loads(text) if is_json else ast.literal_eval(_with_commas(text))
        return list(found) if isinstance(found, list | tuple) else [found]
    return _from_text(text.strip("[]()"))


def _with_commas(listed: str) -> str:
    """NumPy prints none between items. A space inside quotes is a step's own."""
    item = r"""('[^']*'|"[^"]*"|\d)(\s+(?=['"\d-]))?"""
    return re.sub(item, lambda found: found[1] + ("," if found[2] else ""), listed)


def _step(part: Any) -> list[PlanStep]:
    if part in (NO_REGION, str(NO_REGION), None, ""):  # padding
        return []
    if isinstance(part, float) and part.is_integer():
        return _step(int(part))
    if isinstance(part, str):
        return read_plan(part.strip(" '\""))
    label, region = (part.get("label") or "", part.get("region")) if isinstance(part, dict) else ("", part)
    is_number = type(region) is int and region >= 0
    if not (isinstance(label, str) and (is_number or (label and region is None))):
        raise InputError(f"A step is words, a region's number from 0, or both, not {str(part)[:60]}.")
    return [PlanStep(" ".join(tokenize(label)), region=region)]
