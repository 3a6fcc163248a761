"""Measures `prepare`, start-up, the loader and memory on made-up data of COCO's size, and on a tenth of it.

It needs Linux, and 21 GB in FOLDER. The features have no labels, as in the usual download.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from typing import Any

import workload

COCO = 123_287
TINY = ["model.width=16", "model.heads=2", "model.feed_forward=16", "model.plan=prefix", "data.workers=0"]


def generate(folder: Path, images: int) -> None:
    from captionplan.vision.features import write_features

    if not (folder / "features.h5").exists():
        write_features(
            folder / "features.h5", workload.UNLABELLED, workload.images(images, workload.UNLABELLED)
        )
    held_out = round(5000 * images / COCO)
    splits = ["val"] * held_out + ["test"] * held_out + ["train"] * (images - 2 * held_out)
    entries = [
        {
            "cocoid": i,
            "split": split,
            "sentences": [{"raw": c, "tokens": c.split()} for c in workload.captions(i)],
        }
        for i, split in enumerate(splits)
    ]
    (folder / "karpathy.json").write_text(json.dumps({"images": entries}))


def child(*arguments: object) -> dict[str, Any]:
    """Run a function of this file in a new process, as a user's command would be."""
    started = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, __file__, "--child", *map(str, arguments)], stdout=subprocess.PIPE
    )
    printed = process.stdout.read().splitlines() if process.stdout else []
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed")
    report = json.loads(printed[-1]) if printed else {}
    ended = report.pop("at", time.monotonic())
    return {"seconds": round(ended - started, 1), "peak_gb": round(usage.ru_maxrss / 1e6, 2)} | report


def prepare(folder: Path) -> None:
    from captionplan.data.prepare import ParsingOptions, prepare

    prepare(
        [folder / "karpathy.json"],
        folder / "features.h5",
        {},
        folder,
        overwrite=True,
        parsing=ParsingOptions("none"),
    )


def untrained(folder: Path) -> None:
    """A checkpoint for SCST to start from, without the days of training."""
    from captionplan.data.dataset import Dataset
    from captionplan.models.catalogue import method_of
    from captionplan.models.checkpoint import Checkpoint
    from captionplan.runtime.hardware import default_device, resolved
    from captionplan.training.recipes import load_recipe

    dataset, recipe = Dataset.load(folder), load_recipe("hsplan-coco")
    kind, words = dataset.features.kind, dataset.vocabulary
    weights = method_of(recipe).build(kind, words.words, None).state_dict()
    cost = {"stage": "joint", "precision": resolved(recipe.precision, default_device())}
    made = {"inventory": None, "seen": {}, "scaling": None, "validation": {"val/CIDEr-D": 0.0}}
    rest = {"kind": kind, "weights": weights, "cost": [cost], "tagger": dataset.features.tagger}
    Checkpoint("joint", "", None, recipe.whole(), dataset.reference, words, **made, **rest).save(
        folder / "start.ckpt"
    )


def _train(folder: Path, after_a_step: Any, overrides: list[str], init: Path | None = None) -> None:
    from captionplan.models.stages.stage import Stage
    from captionplan.training.recipes import load_recipe
    from captionplan.training.train import train

    Stage.on_train_batch_end = after_a_step
    recipe = load_recipe("hsplan-coco", [*overrides, "checkpoint_seconds=1e9"])
    train(recipe, folder, folder / "run", init=init, overwrite=True)


def _finish(**report: object) -> None:
    print(json.dumps(report))
    raise SystemExit(0)


def first_step(folder: Path) -> None:
    _train(folder, lambda *_: _finish(at=time.monotonic()), [])


def first_scst_step(folder: Path) -> None:
    _train(folder, lambda *_: _finish(at=time.monotonic()), [], folder / "start.ckpt")


def epoch(folder: Path) -> None:
    """The process's own memory through one epoch of a tiny pointer, which reads every training image."""
    megabytes = []

    def note(stage: Any, _: object, __: object, batch: int) -> None:
        steps = stage.trainer.num_training_batches
        if batch + 1 in (steps // 10, steps // 2, steps):
            megabytes.append(
                int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1000
            )
        if batch + 1 == steps:
            _finish(mb_at_a_tenth_half_and_end=megabytes)

    _train(folder, note, TINY)


def loader(folder: Path) -> None:
    """Shuffled batches in one process: from the disk, and then the same ones from the page cache."""
    from captionplan.data.batching import Batches
    from captionplan.data.datamodule import CaptionDataModule
    from captionplan.data.dataset import Dataset

    for path in folder.glob("*.h5"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    data, rates = CaptionDataModule(Batches(Dataset.load(folder), None, workload.MAX_WORDS), 10), {}
    for name in ("images_a_second_cold", "images_a_second_cached"):
        batches, started = data.train_dataloader(), time.monotonic()
        rates[name] = round(
            sum(len(batch.images) for batch in islice(batches, 300)) / (time.monotonic() - started)
        )
    _finish(**rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[round(COCO / 10), COCO])
    options = parser.parse_args()
    for images in options.images:
        generate(folder := options.folder / str(images), images)
        # The second `prepare` finds the first one's tags, and so is all but the tagger.
        first = [] if any(folder.glob("tags-*.h5")) else [("prepare with the tagger", prepare)]
        steps = [prepare, untrained, first_step, first_scst_step, loader, epoch]
        for name, step in [*first, *((step.__name__, step) for step in steps)]:
            print(images, name, child(step.__name__, folder), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        globals()[sys.argv[2]](Path(sys.argv[3]))
    else:
        main()
