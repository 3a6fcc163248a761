"""`finetune`: teach a trained model a person's own photos and captions.

With enough photos a trial comes first, which holds some out. They choose each stage's length and show whether
tuning does harm. The model that is kept then learns from all. With fewer there is one training and no score.
"""

import math
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from captionplan.data.batching import EVALUATION_BATCH, in_batches
from captionplan.data.dataset import Dataset
from captionplan.data.own_photos import FEATURES, OwnPhotos, read_own_photos
from captionplan.data.readers.columns import NO_FIELDS, Fields
from captionplan.metrics.bootstrap import contrasts
from captionplan.metrics.metric import ScoredImage
from captionplan.metrics.overlap import Cider
from captionplan.models import checkpoint
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.method import Method
from captionplan.models.recipe import Recipe
from captionplan.models.request import UNSTEERED
from captionplan.runtime.errors import InputError
from captionplan.runtime.hardware import default_device
from captionplan.runtime.progress import say
from captionplan.runtime.storage import check_free, written_whole
from captionplan.training.loading import backbone_of, load_method
from captionplan.training.recipes import changed_recipe
from captionplan.training.run_folder import StageFolder, stage_folders
from captionplan.training.train import train

MODEL, DATA, TRAINING = "model.ckpt", "data", "training"
EVERYTHING = "all-captions"  # in DATA and in TRAINING, for the training that follows a trial
PHOTOS = "photos"  # in a checkpoint's `seen`, the digests of those that it was fine-tuned on
PHOTOS_SEEN, FEWEST_PASSES, MOST_PASSES = 5000, 3, 30  # by a stage, counting a photo once a pass
MOST_EPOCHS, BATCH, WARMUP_SHARE = 10, 10, 0.05
MOST_WORDS = 64
FEWEST_FOR_A_TRIAL, SHARE_HELD_OUT, FEWEST_HELD_OUT, MOST_HELD_OUT = 100, 0.1, 30, 300


@dataclass(frozen=True)
class Comparison:
    image: str | int
    before: str
    after: str


@dataclass(frozen=True)
class Finetuned:
    """The scores are of the starting model, and of one that was tuned without the `held_out` photos."""

    run: str
    trained_on: int  # photos
    before: float | None = None  # CIDEr-D on the held-out photos, if there were any
    after: float | None = None
    kept_starting_weights: bool = False
    held_out: list[Comparison] = field(default_factory=list)
    interval: tuple[float, float] | None = None  # 95%, of `after` less `before`, if there are enough photos
    learnt_held_out: bool = False  # whether the model in `run` was then trained with those photos too


def finetune(
    photos: Path,
    captions: Sequence[Path],
    out: Path,
    start: Path,
    overrides: Sequence[str] = (),
    skip_bad: bool = False,
    overwrite: bool = False,
    fields: Fields = NO_FIELDS,
) -> Finetuned:
    """With no `captions`, they are the `.txt` files beside the photos. Run it again to resume."""
    model = load_method(start, only_to_caption=True)
    model.check_writes()
    _check(model, out, overwrite)
    suited_recipe(model, 1, 1, overrides)  # a fault in them is found before the photos are read
    own = read_own_photos(
        photos,
        captions,
        out / DATA,
        model.checkpoint.reads,
        cache(lambda: backbone_of(model)),
        skip_bad,
        fields,
    )
    seen = _seen_rows(model.checkpoint, own)
    drawn = _for_a_trial(own, seen)
    dataset = own.dataset(out / DATA, drawn)
    if (longest := _longest(dataset)) > max(MOST_WORDS, model.recipe.data.max_words):
        say(f"Captions have up to {longest} words, and are cut for training. `data.max_words=N` sets where.")
    recipe = suited_recipe(model, len(dataset.split("train")), longest, overrides)
    tuned = _tune(model, recipe, dataset, out / TRAINING)
    result = Finetuned(str(out), len(dataset.split("train")))

    if unseen := [image for image in dataset.split("val") if dataset.images[image].row not in seen]:
        result = _judged(result, model, load_method(out / TRAINING, recipe.stages[-1]), dataset, unseen)
    if result.kept_starting_weights:
        _copy(model, out / MODEL)
        return result
    if drawn:
        say(f"The trial is over. Training again, with the {len(drawn)} photos that it held out.")
        dataset = own.dataset(out / DATA / EVERYTHING)
        lengths = [f"{stage}.epochs={_best_epoch(out / TRAINING, stage)}" for stage in recipe.stages]
        recipe = suited_recipe(model, len(dataset.split("train")), longest, [*overrides, *lengths])
        tuned = _tune(model, recipe, dataset, out / TRAINING / EVERYTHING)
        result = replace(result, trained_on=len(dataset.split("train")), learnt_held_out=True)

    learnt = torch.tensor([own.digests[dataset.images[image].row] for image in dataset.split("train")])
    learnt = torch.cat([tuned.seen.get(PHOTOS, learnt), learnt]).unique()
    replace(tuned, seen=tuned.seen | {PHOTOS: learnt}).save(out / MODEL)
    return result


def suited_recipe(model: Method, photos: int, words: int, overrides: Sequence[str] = ()) -> Recipe:
    """The model's own, with a schedule for that many training photos, and room for captions of `words`."""
    total = min(max(PHOTOS_SEEN // photos, FEWEST_PASSES), MOST_PASSES)
    epochs = min(total, MOST_EPOCHS)
    passes = round(total / epochs)
    steps = epochs * passes * math.ceil(photos / BATCH)
    schedule = {
        "epochs": epochs,
        "passes": passes,
        "batch_size": BATCH,
        "warmup_steps": int(WARMUP_SHARE * steps),
        "schedule": "cosine",
        "fraction": 1,
        "callbacks": [],
    }
    rates = model.finetuning_rates(photos)
    changes: dict[str, Any] = {
        "stages": list(rates),
        "callbacks": [],
        "data": {"max_words": max(model.recipe.data.max_words, min(words, MOST_WORDS)), "held_out": []},
        "logging": {"wandb": "disabled"},
        **{stage: schedule | {"lr": rate} for stage, rate in rates.items()},
    }
    return changed_recipe(model.checkpoint.recipe, changes, overrides)


def _check(model: Method, out: Path, overwrite: bool) -> None:
    if model.reads_trees:
        raise InputError(
            f"{model.name} learns from parse trees, which `finetune` does not make. "
            "Use `extract`, `prepare --parser` and `train --init`."
        )
    if out.resolve() in model.path.resolve().parents:
        raise InputError(f"The starting model is inside {out}. Choose another --out.")
    check_free(out, [MODEL], overwrite)
    taken = any(any(out.glob(f"{name}/*")) for name in (DATA, TRAINING))
    foreign = taken and not any(out.glob(f"{DATA}/{FEATURES}*"))
    if foreign or (out.is_dir() and stage_folders(out)):
        raise InputError(
            f"{out} holds a run or a dataset that `finetune` did not make. Choose another --out."
        )


def _seen_rows(start: Checkpoint, own: OwnPhotos) -> set[int]:
    """The photos that the starting model is known to have learnt, on which its score would mean nothing."""
    rows, digests = (
        set(start.seen[key].tolist()) if key in start.seen else set()
        for key in (own.features.fingerprint, PHOTOS)
    )
    return rows | {row for row, digest in own.digests.items() if digest in digests}


def _for_a_trial(own: OwnPhotos, seen: set[int]) -> frozenset[int]:
    """The rows to hold out. There are none if too few could be, or if the caption file chose its own."""
    training = [image for image in own.images if image.split == "train"]
    if len(training) < FEWEST_FOR_A_TRIAL or any(image.split == "val" for image in own.images):
        return frozenset()
    copies = Counter(own.digests.values())
    rows = [image.row for image in training if image.row not in seen and copies[own.digests[image.row]] == 1]
    count = min(max(round(SHARE_HELD_OUT * len(training)), FEWEST_HELD_OUT), MOST_HELD_OUT)
    drawn = sorted(rows, key=own.digests.__getitem__)[:count]
    return frozenset(drawn if len(drawn) >= FEWEST_HELD_OUT else ())


def _longest(dataset: Dataset) -> int:
    return int(np.diff(dataset.tokens.offsets).max())


def _tune(model: Method, recipe: Recipe, dataset: Dataset, run: Path) -> Checkpoint:
    return train(recipe, dataset.folder, run, init=model.path, overwrite=True, first=recipe.stages[0])


def _best_epoch(run: Path, stage: str) -> int:
    return max(int(Checkpoint.load(StageFolder(run, stage).checkpoint).validation["epoch"]), 1)


def _copy(model: Method, path: Path) -> None:
    if model.path.name == checkpoint.WEIGHTS:
        model.checkpoint.save(path)
    else:
        with written_whole(path) as temporary:
            shutil.copyfile(model.path, temporary)


def _captions(model: Method, dataset: Dataset, images: list[int]) -> list[str]:
    with model.on(default_device()).computing():
        batches = (model.pictures(dataset, batch) for batch in in_batches(images, EVALUATION_BATCH))
        return [own[0].caption for batch in batches for own in model.caption(batch, UNSTEERED)]


def _judged(
    result: Finetuned, start: Method, tuned: Method, dataset: Dataset, images: list[int]
) -> Finetuned:
    """The starting weights are kept only if a paired bootstrap over enough photos finds them better."""
    scored = [ScoredImage(dataset.images[image].id, dataset.images[image].references) for image in images]
    old, new = (_captions(model, dataset, images) for model in (start, tuned))
    scores = [Cider()(captions, scored) for captions in (old, new)]
    before, after = (100 * own[Cider.name].value for own in scores)
    held_out = list(map(Comparison, [image.id for image in scored], old, new))
    result = replace(result, before=before, after=after, held_out=held_out)
    if len(images) < FEWEST_HELD_OUT:
        return result
    change = contrasts(scores, len(images))[1][Cider.name]
    assert change.low is not None
    assert change.high is not None
    return replace(result, interval=(change.low, change.high), kept_starting_weights=change.high < 0)
