import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from captionplan.data.checkpoint import Checkpoint
from captionplan.errors import InputError
from captionplan.pipeline.evaluate import evaluate
from captionplan.pipeline.recipe import load_recipe
from captionplan.pipeline.train import train
from captionplan.stages.captioner import CaptionerStage
from tests.samples import quick_recipe


def finished(run):
    """When each finished stage was written."""
    return {path.parent.name: path.stat().st_mtime_ns for path in run.glob("*/model.ckpt")}


def same_weights(a, b):
    a, b = Checkpoint.load(a / "model.ckpt").weights, Checkpoint.load(b / "model.ckpt").weights
    return all(torch.equal(a[key], b[key]) for key in a)


@pytest.fixture
def run(finished_run, tmp_path):
    return Path(shutil.copytree(finished_run, tmp_path / "run"))


def test_stage_by_stage_equals_all_at_once_and_nothing_runs_twice(scenes, finished_run, tmp_path):
    train(quick_recipe(), scenes, tmp_path, through="captioner")
    before = finished(tmp_path)
    assert set(before) == {"pointer", "captioner"}
    train(quick_recipe(), scenes, tmp_path)
    assert before.items() < finished(tmp_path).items()
    assert same_weights(tmp_path / "scst", finished_run / "scst")


def test_the_seed_matters(scenes, finished_run, tmp_path):
    train(quick_recipe("seed=1"), scenes, tmp_path, through="pointer")
    assert not same_weights(tmp_path / "pointer", finished_run / "pointer")


def test_changed_settings_show_the_difference_and_overwrite_keeps_earlier_stages(scenes, run):
    before, changed = finished(run), quick_recipe("joint.lr=0.5e-3")
    evaluate([run], scenes)
    with pytest.raises(
        InputError, match=r"(?s)joint\.lr: 0\.002 -> 0\.0005.*--init.*--overwrite.*joint, scst"
    ):
        train(changed, scenes, run)
    assert finished(run) == before
    train(changed, scenes, run, through="joint", overwrite=True)
    assert set(finished(run)) == {"pointer", "captioner", "joint"}
    assert {stage for stage, _ in finished(run).items() & before.items()} == {"pointer", "captioner"}
    assert not list(run.glob("records/scst-*"))


def test_init_runs_only_the_later_stages(scenes, finished_run, tmp_path):
    train(quick_recipe("joint.epochs=9"), scenes, tmp_path, init=finished_run / "joint")
    assert Checkpoint.load(tmp_path / "scst" / "model.ckpt").recipe["joint"]["epochs"] == 1
    assert set(finished(tmp_path)) == {"scst"}
    assert same_weights(tmp_path / "scst", finished_run / "scst")
    with pytest.raises(InputError, match=r"set model\.heads=4"):
        train(quick_recipe("model.heads=2"), scenes, tmp_path / "other", init=finished_run)


def test_a_run_folder_keeps_one_line_of_descent(scenes, finished_run, run):
    with pytest.raises(InputError, match="not be an ancestor"):
        train(quick_recipe(), scenes, run, init=finished_run / "joint")
    train(quick_recipe("model.plan=none"), scenes, run, through="captioner", overwrite=True)
    assert set(finished(run)) == {"captioner"}


def test_overwrite_never_deletes_the_starting_checkpoint(scenes, run):
    with pytest.raises(InputError, match="Leave out --init"):
        train(quick_recipe(), scenes, run, init=run, overwrite=True)
    assert len(finished(run)) == 4


@pytest.mark.parametrize("workers", [0, 1])
def test_a_terminated_stage_is_not_finished_and_resumes_exactly(scenes, tmp_path, monkeypatch, workers):
    recipe = quick_recipe("captioner.epochs=3", f"data.workers={workers}")
    train(recipe, scenes, tmp_path / "whole", through="captioner")

    def terminate(stage, *_):
        if stage.global_step == 5:  # in the second epoch
            os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(CaptionerStage, "on_train_batch_start", terminate)
        with pytest.raises(SystemExit, match="143"):
            train(recipe, scenes, tmp_path / "broken")
    assert set(finished(tmp_path / "broken")) == {"pointer"}

    epochs = set()
    monkeypatch.setattr(
        CaptionerStage, "on_train_batch_start", lambda stage, *_: epochs.add(stage.current_epoch)
    )
    train(recipe, scenes, tmp_path / "broken", through="captioner")
    assert epochs == {1, 2}
    assert same_weights(tmp_path / "broken" / "captioner", tmp_path / "whole" / "captioner")


def test_the_best_epoch_is_kept_not_the_last(scenes, tmp_path, monkeypatch):
    def spoil(stage, *_):
        if stage.current_epoch == 1:
            stage.model.writer.output.bias.data[1] = 20

    monkeypatch.setattr(CaptionerStage, "on_train_batch_start", spoil)
    train(quick_recipe("captioner.epochs=2"), scenes, tmp_path, through="captioner")
    kept = Checkpoint.load(tmp_path / "captioner" / "model.ckpt")
    assert kept.validation["epoch"] == 1
    assert kept.weights["writer.output.bias"][1] < 1


def test_a_diverged_stage_is_not_finished(scenes, tmp_path):
    with pytest.raises(InputError, match=r"Lower pointer\.lr"):
        train(quick_recipe("pointer.lr=1e30"), scenes, tmp_path)
    assert not finished(tmp_path)


def test_a_second_job_on_a_run_folder_is_refused(scenes, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="Another job"):
        train(quick_recipe(), scenes, tmp_path)


@pytest.mark.parametrize(
    ("reconstruction", "plan", "encoding"),
    [
        (r, p, e)
        for r in (False, True)
        for p in ("none", "full")
        for e in (False, True)
        if r or e or p == "none"
    ],
)
def test_every_row_of_table_3_trains(scenes, tmp_path, reconstruction, plan, encoding):
    row = [
        f"model.reconstruction={reconstruction}",
        f"model.plan={plan}",
        f"model.position_encoding={encoding}",
    ]
    train(quick_recipe(*row, "scst.baseline=greedy", "joint.predicted_plans=0.5"), scenes, tmp_path)
    assert set(finished(tmp_path)) == {"captioner", "joint", "scst"} | (
        {"pointer"} if plan == "full" else set()
    )
    assert bool(evaluate([tmp_path], scenes).captions[0]["plan"]) == (plan == "full")


def test_a_captioner_from_outside_trains_and_is_scored(scenes, tmp_path):
    (tmp_path / "gru.yaml").write_text(
        "stages: [captioner, scst]\nmodel: {name: 'tests.outside_model:GruCaptioner', width: 24}\n"
        "captioner: {epochs: 8, lr: 0.03, batch_size: 2}\nscst: {epochs: 1}\nlogging: {wandb: disabled}"
    )
    train(load_recipe(str(tmp_path / "gru.yaml")), scenes, tmp_path / "run")
    record = evaluate([tmp_path / "run"], scenes, "train")
    assert (record.models[0]["stage"], record.plan_order) == ("scst", None)
    assert record.scores["BLEU-1"] > 50


def test_logs_go_to_csv_and_to_wandb_offline(scenes, tmp_path):
    train(quick_recipe("logging.wandb=offline"), scenes, tmp_path, through="pointer")
    (offline,) = tmp_path.glob("pointer/wandb/offline-run-*/*.wandb")
    assert b"val/plan_loss" in offline.read_bytes()
    assert "val/plan_loss" in (tmp_path / "pointer" / "log" / "version_0" / "metrics.csv").read_text()
