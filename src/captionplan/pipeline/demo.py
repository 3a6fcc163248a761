"""`demo`: the main job on synthetic scenes, with no download."""

from pathlib import Path

from captionplan.data.dataset import MANIFEST
from captionplan.data.record import Record
from captionplan.pipeline.evaluate import evaluate
from captionplan.pipeline.recipe import SHIPPED, load_recipe
from captionplan.pipeline.synth import synth
from captionplan.pipeline.train import train
from captionplan.progress import say


def demo(out: Path) -> Record:
    data, run = out / "data", out / "run"
    if not (data / MANIFEST).exists():
        say(f"Drawing synthetic scenes in {data}")
        synth(data)
    train(load_recipe(str(SHIPPED / "hsplan-tiny.yaml")), data, run)
    return evaluate([run], data)
