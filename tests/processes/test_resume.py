import signal

import pytest
import torch

from captionplan.experiments.evaluate import evaluate
from captionplan.models.checkpoint import Checkpoint
from captionplan.training.train import train
from tests.samples import QUICK, quick_recipe, same_weights

STAGES = ("pointer", "captioner", "joint", "scst")


def command(scenes, run, *more):
    return ["train", "hsplan-tiny", "--data", scenes, "--run", run, *QUICK, *more]


def saved_step(run, stage):
    return torch.load(run / stage / "resume.ckpt")["step"]


def assert_same_run(run, other, scenes):
    assert all(same_weights(run / stage, other / stage) for stage in STAGES)
    assert evaluate([run], scenes).captions == evaluate([other], scenes).captions
    assert not [*run.glob("*/.*.tmp"), *run.glob("*/resume.ckpt")]


def test_one_process_outlasts_a_kill_in_a_save_a_full_disk_and_a_rival(
    scenes, finished_run, tmp_path, start, cli
):
    run = tmp_path / "run"
    same = command(scenes, run, "checkpoint_seconds=0")
    start(*same, MISHAP="kill in a save,PointerStage,2,0").ended(-signal.SIGKILL)
    assert (saved_step(run, "pointer"), len(list(run.glob("*/.*.tmp")))) == (2, 1)

    full = start(*same, MISHAP="full disk,CaptionerStage,1,0").ended(1)
    assert ("Make room" in full.err, "Traceback" in full.err, saved_step(run, "captioner")) == (
        True,
        False,
        1,
    )

    job = start(*same, "data.workers=1", MISHAP="wait,JointStage,3,0").paused()
    rival = cli(*same)
    assert (rival.status, "Another job is training" in rival.err) == (2, True)
    job.process.kill()
    job.process.wait()  # its loader's worker lives a little longer, and must not hold the folder
    assert cli(*same).status == 0
    assert_same_run(run, finished_run, scenes)


@pytest.mark.slow
def test_two_ranks_outlast_sigterm_and_sigkill(scenes, tmp_path, start):
    run, options = tmp_path / "run", ["--cpus", 2, "captioner.epochs=3", "logging.every_steps=1"]
    stopping = "EarlyStopping: {patience: 1, min_delta: 1000}"  # after the second epoch
    options += [f"captioner.callbacks=[{stopping}, LearningRateMonitor, ModelCheckpoint]"]
    unbroken = start(*command(scenes, tmp_path / "unbroken", *options))
    same = command(scenes, run, *options)

    job = start(*same, "data.workers=1", "logging.wandb=offline", MISHAP="wait,CaptionerStage,5,0").paused()
    job.signalled(signal.SIGTERM, everyone=True).ended(128 + signal.SIGTERM)
    assert 6 <= saved_step(run, "captioner") <= 8  # when the ranks next confer, or as the epoch ends
    assert ((run / "joint").exists(), "Traceback" in job.err) == (False, False)

    job = start(*same, "checkpoint_seconds=0", MISHAP="wait,SCSTStage,2,0").paused()
    job.signalled(signal.SIGKILL).ended(-signal.SIGKILL)
    assert saved_step(run, "scst") == 2

    start(*same).ended()
    unbroken.ended()
    assert_same_run(run, tmp_path / "unbroken", scenes)
    assert Checkpoint.load(run / "captioner" / "model.ckpt").cost[-1]["epochs"] == 2


@pytest.mark.slow
def test_a_stage_moves_from_one_rank_to_two_and_back(scenes, tmp_path, start):
    options = ["model.dropout=0", "model.feature_dropout=0", "pointer.epochs=2", "stages=[pointer]"]
    same = command(scenes, tmp_path / "run", *options)
    start(*same, MISHAP="wait,PointerStage,1,0").paused().signalled(signal.SIGINT).ended(128 + signal.SIGINT)
    job = (
        start(*same, "--cpus", 2, MISHAP="wait,PointerStage,5,0")
        .paused()
        .signalled(signal.SIGTERM)
        .ended(143)
    )
    assert "resuming after epoch 1, batch 2" in job.err
    assert 6 <= saved_step(tmp_path / "run", "pointer") <= 8
    for run in ("run", "unbroken"):
        train(quick_recipe(*options), scenes, tmp_path / run)
    moved, unbroken = (
        Checkpoint.load(tmp_path / run / "pointer" / "model.ckpt") for run in ("run", "unbroken")
    )
    torch.testing.assert_close(moved.validation, unbroken.validation, rtol=1e-4, atol=0)
