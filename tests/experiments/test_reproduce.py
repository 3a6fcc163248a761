"""`make coco`, on a miniature of the published downloads."""

import base64
import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

from captionplan.experiments.record import gather
from captionplan.models.catalogue import MODELS, method_of
from captionplan.training.estimate import estimate
from captionplan.training.recipes import load_recipe

ROOT = Path(__file__).parents[2]
STAGES = ("pointer", "captioner", "joint", "scst", "phrases", "connector", "completeness", "sentences")
QUICK = ["--metrics=bleu,cider", "--seeds=0", "model.width=16", "logging.wandb=disabled"]


@pytest.fixture(scope="module")
def source(dataset, tmp_path_factory):
    folder, rows, images = tmp_path_factory.mktemp("downloads"), [], []
    for number, image in enumerate(dataset.images):
        stored = dataset.stored(number)
        cells = [
            base64.b64encode(own.astype(np.float32)).decode() for own in (100 * stored.boxes, stored.features)
        ]
        rows.append("\t".join([str(900 + number), "100", "100", str(len(stored.boxes)), *cells]))
        sentences = [{"raw": caption, "tokens": caption.split()} for caption in image.references]
        name, split = f"COCO_val2014_{900 + number:012}.jpg", image.split
        images.append({"filename": name, "cocoid": 900 + number, "split": split, "sentences": sentences})
    with zipfile.ZipFile(folder / "trainval_36.zip", "w") as archive:
        archive.writestr("trainval_36/trainval_resnet101_faster_rcnn_genome_36.tsv", "\r\n".join([*rows, ""]))
    with zipfile.ZipFile(folder / "caption_datasets.zip", "w") as archive:
        archive.writestr("dataset_coco.json", json.dumps({"images": images, "dataset": "coco"}))
    with np.load(dataset.folder / "captions.npz") as arrays:
        (folder / "trees.txt").write_bytes(arrays["trees"].tobytes())
    return folder


def make(source, folder, *arguments):
    given = [
        f"--trees={source / 'trees.txt'}",
        f"--data={folder / 'data'}",
        f"--run={folder / 'run'}",
        *QUICK,
    ]
    command = [
        "make",
        "--old-file=install",
        "coco",
        f"SOURCE={source}",
        f"ARGS={' '.join([*given, *arguments])}",
    ]
    environment = os.environ | {"MAKEFLAGS": ""}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("studies", [["matched", "compcap"], pytest.param([], marks=pytest.mark.slow)])
def test_it_runs_to_its_report(source, tmp_path, studies):
    epochs = [f"{stage}.epochs=1" for stage in STAGES[: 7 if studies else 8]]
    ended = make(source, tmp_path, *epochs, *(f"--study={name}" for name in studies))
    assert ended.returncode == 0, ended.stderr
    page = (tmp_path / "run" / "report" / "report.html").read_text()
    assert all(part in page for part in ("at equal size", "Dai, Fidler and Lin 2018", "Training curves"))
    matched = gather([tmp_path / "run" / "records" / "matched"])
    assert {sum(cost["epochs"] for cost in own.models[0]["cost"][-2:]) for own in matched} == {2}
    assert not (tmp_path / "data" / "unpacked").exists()


def test_all_that_is_missing_or_cut_is_named_at_once_before_any_work(cli, source, tmp_path, monkeypatch):
    (tmp_path / "trainval_36.zip").write_bytes((source / "trainval_36.zip").read_bytes()[:-100])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    refusal = cli("reproduce", "coco", tmp_path, "--gpus", 99, "--parser", "stanza")
    named = ["trainval_36.zip is cut short", "dataset_coco.json", "need a parser", "no `java`", "asks for 99"]
    assert (refusal.status, [part for part in named if part not in refusal.err]) == (2, [])
    assert [path.name for path in tmp_path.iterdir()] == ["trainval_36.zip"]


def test_photos_that_were_unpacked_halfway_are_named_before_any_work(cli, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(source / "caption_datasets.zip", tmp_path)
    names = [f"val2014/COCO_val2014_{900 + number:012}.jpg" for number in range(40)]
    with zipfile.ZipFile("train2014.zip", "w") as archive:
        for name in names[:30]:
            archive.writestr(name.replace("val2014/", "train2014/"), "")
    Path("val2014").mkdir()
    for name in names[30:37]:
        Path(name).touch()
    refusal = cli("reproduce", "coco-siglip2", tmp_path, "--parser=none", *QUICK)
    assert "val2014 lacks 3 of the 40 captioned images: COCO_val2014_000000000937.jpg" in refusal.err
    assert (refusal.status, Path("data").exists()) == (2, False)


def test_features_that_lack_images_or_are_another_targets_are_not_built_on(
    cli, source, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(source / "caption_datasets.zip", tmp_path)
    shutil.unpack_archive(source / "trainval_36.zip", tmp_path)
    (table,) = tmp_path.glob("*/*.tsv")
    table.write_bytes(b"".join(table.read_bytes().splitlines(keepends=True)[:-2]))
    options = [tmp_path, "--parser=none", "--data=data", *QUICK]
    assert f"{table} lacks 2 of the 40" in cli("reproduce", "coco", *options).err
    assert not Path("data/features.h5").exists()
    cli("import", table, "--out", "data/features.h5")
    assert "Delete it, and it will be made again" in cli("reproduce", "coco", *options).err
    assert "is from import, and coco-siglip2 needs siglip2" in cli("reproduce", "coco-siglip2", *options).err


def test_a_dry_run_needs_only_the_captions_and_writes_nothing(cli, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    captions = Path(shutil.copy(source / "caption_datasets.zip", tmp_path))
    changes = ["--study=matched", "captioner.epochs=3", "joint.epochs=2", "captioner.batch_size=8", *QUICK]
    shown = cli("reproduce", "coco", tmp_path, "--gpus=99", "--dry-run", "--parser=none", *changes)
    assert shown.status == 0, shown.err
    (row,) = [line.split() for line in shown.out.splitlines() if line.startswith("Transformer, seed 0")]
    assert (row[3], list(tmp_path.iterdir())) == (str(5 * 5), [captions])
    assert ("With 99 rows at once" in shown.out, "trainval_36.zip" in shown.err) == (True, True)


@pytest.mark.parametrize("model", [name for name in MODELS if name != "prefix-lm"])  # which downloads
def test_every_model_has_a_dry_run_for_a_gpu_that_is_not_here(dataset, model):
    stages = list(estimate(method_of(load_recipe(f"{model}-tiny", ["model.width=16"])), dataset, "cuda"))
    assert stages
    assert all(own.hours > 0 < own.memory_gb for own in stages)


def test_trains_dry_run_counts_the_steps_that_training_then_takes(cli, scenes, tmp_path):
    command = ["train", "transformer", "--data", scenes, "--run", tmp_path / "run", "--through", "captioner"]
    command += ["captioner.epochs=2", "model.width=16", "logging.wandb=disabled"]
    shown = cli(*command, "--dry-run")
    assert ("is transformer-tiny" in shown.err, (tmp_path / "run").exists()) == (True, False)
    cli(*command)
    (log,) = tmp_path.glob("run/captioner/log/*/metrics.csv")
    header, *_, last = (line.split(",") for line in log.read_text().splitlines())
    assert shown.out.splitlines()[1].split()[1] == last[header.index("step")]


def test_a_sweeps_trial_is_scored_on_validation_alone(cli, scenes, tmp_path):
    settings = ["recipe=nic", "captioner.epochs=1", "logging.wandb=disabled"]
    assert cli("trial", "--data", scenes, "--run", tmp_path, "--through", "captioner", *settings).status == 0
    assert [own.split for own in gather([tmp_path])] == ["val"]
