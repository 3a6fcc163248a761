"""Every step's gradient in every stage, with still weights. As a script: DATA OUT RANKS PIECES."""

import sys
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch

from captionplan.models.stages.stage import Stage
from captionplan.runtime.devices import Devices
from captionplan.training.train import train
from tests.samples import (
    CAPTIONER_STAGES,
    COMPCAP_STAGES,
    WORDPLAN_STAGES,
    quick_compcap,
    quick_recipe,
    quick_wordplan,
)

STILL = ["model.dropout=0", "model.feature_dropout=0"]
SUMS = ["scst.reward={cider: 1, rouge: 2}"]
RECIPES = {
    "hsplan": quick_recipe(
        *STILL,
        "joint.predicted_plans=0.5",
        "joint.fronted=0.5",
        *SUMS,
        *(f"{s}.lr=0" for s in CAPTIONER_STAGES),
    ),
    "compcap": quick_compcap(*STILL, *(f"{s}.lr=0" for s in COMPCAP_STAGES)),
    "wordplan": quick_wordplan(*STILL, "text.batch_size=53", *(f"{s}.lr=0" for s in WORDPLAN_STAGES)),
}


def record(data, out, count, micro_batches=1):
    gradients, devices = defaultdict(list), Devices.choose(cpus=count)

    def note(stage, _):
        step = {name: p.grad.clone() for name, p in stage.model.named_parameters() if p.grad is not None}
        gradients[type(stage).__name__].append(step)

    with (
        devices.running() as ranks,
        patch.object(Devices, "running", lambda _: nullcontext(ranks)),
        patch.object(Stage, "on_before_optimizer_step", note),
    ):
        for name, recipe in RECIPES.items():
            split = {s: replace(recipe.section(s), micro_batches=micro_batches) for s in recipe.stages}
            train(replace(recipe, **split), data, out / name, devices=devices)
        if ranks.leads:
            torch.save(dict(gradients), out / "gradients.pt")


if __name__ == "__main__":
    record(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
