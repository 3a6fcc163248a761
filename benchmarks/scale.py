"""Rehearses a COCO run on made-up downloads of its size, and gives each command's time and peak memory.

The features are narrow and the networks small, so it shows what grows with the images, and not training's
speed. Each stage sets up for the whole dataset, takes a few hundred steps, and validates on the whole split.
It needs Linux, 2 GB of disk and 8 GB of memory.
"""

import argparse
import base64
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import workload

COCO, WIDTH = 123_287, 32
SMALL = ["model.width=32", "data.workers=0", "logging.wandb=disabled", "callbacks=[few_steps:FewSteps]"]
LAYERS = ["model.heads=2", "model.feed_forward=32", "model.decoder_layers=1"]
RECIPES = {
    "hsplan-coco": (["pointer", "captioner", "joint", "scst"], [*LAYERS, "model.encoder_layers=1"]),
    "compcap-coco": (["phrases", "connector", "completeness"], ["model.classifier_width=32"]),
    "wordplan-coco": (["text", "planner", "captioner", "scst"], LAYERS),
}


def tree(caption: str) -> str:
    """Each noun phrase begins with "a", and ends before a link."""
    parts = []
    for piece in f" {caption}".removesuffix(" a").split(" a ")[1:]:
        words = piece.split()
        nouns = [at for at, word in enumerate(words) if word in NOUNS]
        end = nouns[0] + 1 if nouns else 0
        inside, after = (
            " ".join(f"({tag} {w})" for w in own) for tag, own in (("NN", words[:end]), ("IN", words[end:]))
        )
        parts.append(f"(NP (DT a) {inside}) {after}" if end else f"(DT a) {after}")
    return f"(ROOT (S {' '.join(parts)}{' (DT a)' * caption.endswith(' a')}))"


NOUNS = frozenset(workload.NOUNS)


def generate(folder: Path, images: int) -> None:
    rng, held_out, entries = np.random.default_rng(0), round(5000 * images / COCO), []
    splits = ["val"] * held_out + ["test"] * held_out + ["train"] * (images - 2 * held_out)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "features.tsv").open("w") as table, (folder / "trees.txt").open("w") as trees:
        for image, split in enumerate(splits):
            corners = rng.uniform(0, 200, (workload.REGIONS, 2))
            arrays = np.hstack([corners, corners + 200]), rng.random((workload.REGIONS, WIDTH))
            cells = [base64.b64encode(own.astype(np.float32)).decode() for own in arrays]
            print(image, 640, 480, workload.REGIONS, *cells, sep="\t", file=table)
            captions = workload.captions(image)
            print(*map(tree, captions), sep="\n", file=trees)
            entries.append({"cocoid": image, "split": split, "sentences": [{"raw": own} for own in captions]})
    (folder / "karpathy.json").write_text(json.dumps({"images": entries}))


def timed(name: str, *arguments: object, stop_at: Path | None = None) -> None:
    """One command. With `stop_at`, it is told to stop soon after that file appears."""
    started = time.monotonic()
    command = [sys.executable, "-m", "captionplan", *map(str, arguments)]
    path = os.pathsep.join(sys.path)  # which has few_steps.py
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"PYTHONPATH": path})
    if stop_at:
        while not stop_at.exists() and not os.waitid(
            os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT
        ):
            time.sleep(0.2)
        time.sleep(3)
        os.kill(process.pid, signal.SIGTERM)
    _, status, usage = os.wait4(process.pid, 0)
    if status and not stop_at:
        sys.exit(f"{name} failed")
    seconds = usage.ru_utime + usage.ru_stime
    took = time.monotonic() - started
    print(f"{name:<34}{took:6.0f} s{seconds:6.0f} s of CPU{usage.ru_maxrss / 1e6:6.2f} GB", flush=True)


def rehearse(folder: Path, images: int, recipes: list[str]) -> None:
    features, data = folder / "features.h5", folder / "data"
    if not (folder / "karpathy.json").exists():
        generate(folder, images)
    if not features.exists():
        timed("import", "import", folder / "features.tsv", "--out", features)
    if not (data / "dataset.json").exists():
        given = ["--captions", folder / "karpathy.json", "--trees", folder / "trees.txt"]
        timed("prepare, with tagger and trees", "prepare", *given, "--features", features, "--out", data)
    for recipe in recipes:
        (stages, changes), run = RECIPES[recipe], folder / recipe
        for stage in stages:
            changes = [*changes, f"{stage}.epochs=1", f"{stage}.warmup_steps=10", f"{stage}.lr=0.003"]
        command = ["train", recipe, "--data", data, "--run", run, *SMALL, *changes]
        for stage in stages:
            if stage == "joint":
                timed(f"{recipe} {stage}, stopped", *command, "--through", stage, stop_at=run / stage / "log")
            timed(f"{recipe} {stage}", *command, "--through", stage)
        timed(f"{recipe} evaluate", "evaluate", run, "--data", data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[round(COCO / 4), COCO])
    parser.add_argument("--recipes", nargs="*", choices=RECIPES, default=list(RECIPES))
    options = parser.parse_args()
    for images in options.images:
        print(f"{images} images")
        rehearse(options.folder / str(images), images, options.recipes)


if __name__ == "__main__":
    main()
