"""`demo`: the main job on synthetic scenes, with no download."""

from pathlib import Path

from captionplan.data.dataset import MANIFEST
from captionplan.data.record import Record
from captionplan.pipeline.evaluate import evaluate
from captionplan.pipeline.recipe import SHIPPED, load_recipe
from captionplan.pipeline.synth import synth
from captionplan.pipeline.train import train
from captionplan.progress import say


def demo(out: Path, overwrite: bool = False) -> Record:
    data, run = out / "synth", out / "run"
    if not (data / MANIFEST).exists():
        say(f"Drawing synthetic scenes in {data}")
        synth(data, overwrite=overwrite)
    train(load_recipe(str(SHIPPED / "hsplan-tiny.yaml")), data, run, overwrite=overwrite)
    return evaluate([run], data)
