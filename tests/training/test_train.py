import math
import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from captionplan.experiments.evaluate import evaluate
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.search.beam import BeamSettings
from captionplan.models.stages.captioner import CaptionerStage
from captionplan.models.stages.scst import SCSTStage
from captionplan.models.stages.stage import Stage
from captionplan.runtime.errors import InputError
from captionplan.training.recipes import load_recipe
from captionplan.training.train import train
from tests.samples import quick_compcap, quick_recipe, quick_transformer, same_weights

TWO_EPOCHS = quick_transformer("captioner.epochs=2", "captioner.lr=0.02", "captioner.warmup_steps=0")


def finished(run):
    """When each finished stage was written."""
    return {path.parent.name: path.stat().st_mtime_ns for path in run.glob("*/model.ckpt")}


@pytest.fixture(scope="module")
def unbroken(scenes, tmp_path_factory):
    train(TWO_EPOCHS, scenes, run := tmp_path_factory.mktemp("unbroken"))
    return run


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


@pytest.mark.parametrize(
    ("stage", "hook", "step", "left"),
    [
        (CaptionerStage, "on_train_batch_start", 5, [6, 7]),
        (CaptionerStage, "on_train_batch_start", 3, [4, 5, 6, 7]),  # an epoch's last, before its validation
        (CaptionerStage, "on_validation_batch_start", 8, []),
        (SCSTStage, "on_train_batch_start", 0, [1, 2, 3]),
    ],
)
def test_a_terminated_stage_repeats_no_step_and_resumes_exactly(
    scenes, unbroken, tmp_path, monkeypatch, stage, hook, step, left
):
    def terminate(module, *_):
        if module.trainer.datamodule.step == step:
            os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(stage, hook, terminate)
        with pytest.raises(SystemExit, match="143"):
            train(TWO_EPOCHS, scenes, tmp_path)
    assert ("captioner" in finished(tmp_path), "scst" in finished(tmp_path)) == (stage is SCSTStage, False)

    steps = []
    monkeypatch.setattr(stage, "on_train_batch_start", lambda m, *_: steps.append(m.trainer.datamodule.step))
    train(TWO_EPOCHS, scenes, tmp_path)
    assert steps == left
    for name in ("captioner", "scst"):
        assert same_weights(tmp_path / name, unbroken / name)
    assert not list(tmp_path.glob("*/resume.ckpt"))


@pytest.mark.parametrize("beam", [3, 1])
def test_scst_keeps_its_start_unless_an_epoch_beats_it(scenes, unbroken, tmp_path, monkeypatch, beam):
    def spoil(stage, *_):
        stage.model.writer.output.bias.data[-1] = 50

    monkeypatch.setattr(SCSTStage, "on_train_batch_start", spoil)
    train(replace(TWO_EPOCHS, decoding=BeamSettings(beam)), scenes, tmp_path, init=unbroken / "captioner")
    kept = Checkpoint.load(tmp_path / "scst" / "model.ckpt").validation
    assert kept["epoch"] == 0
    assert kept["val/CIDEr-D"] == pytest.approx(evaluate([tmp_path], scenes, "val").scores["CIDEr-D"])
    assert same_weights(tmp_path / "scst", unbroken / "captioner")


def test_the_best_epoch_is_kept_not_the_last(scenes, tmp_path, monkeypatch):
    def spoil(stage, *_):
        if stage.current_epoch == 1:
            stage.model.writer.output.bias.data[1] = 20

    monkeypatch.setattr(CaptionerStage, "on_train_batch_start", spoil)
    train(quick_recipe("captioner.epochs=2"), scenes, tmp_path, through="captioner")
    kept = Checkpoint.load(tmp_path / "captioner" / "model.ckpt")
    assert kept.validation["epoch"] == 1
    assert kept.weights["writer.output.bias"][1] < 1


def test_a_gradient_that_is_not_finite_is_not_applied_and_its_own_batch_is_named(
    scenes, tmp_path, monkeypatch
):
    biases = []

    def loss(stage, batch):
        biases.append(bias := stage.model.writer.output.bias)
        return (bias.sum() * 0).sqrt() if len(biases) == 3 else bias.sum()

    monkeypatch.setattr(CaptionerStage, "loss", loss)
    with pytest.raises(InputError, match="gradient is not finite in epoch 1, batch 3, on the images scene"):
        train(TWO_EPOCHS, scenes, tmp_path)
    assert biases[-1].isfinite().all()


def test_a_loss_that_is_not_finite_stops_the_run_and_names_the_batch(scenes, dataset, tmp_path, monkeypatch):
    seen = []

    def loss(stage, batch):
        seen.append(dataset.images[batch.images[0]].id)
        return stage.model.writer.output.bias.sum() * (math.nan if len(seen) == 3 else 1)

    monkeypatch.setattr(CaptionerStage, "loss", loss)
    with pytest.raises(InputError, match=r"not finite in epoch 1, batch 3, .*Lower captioner\.lr") as stopped:
        train(replace(TWO_EPOCHS, checkpoint_seconds=0), scenes, tmp_path)
    assert seen[-1] in str(stopped.value)
    saved = torch.load(tmp_path / "captioner" / "resume.ckpt")
    assert (saved["step"], finished(tmp_path)) == (2, {})
    assert saved["weights"]["writer.output.bias"].isfinite().all()


@pytest.mark.parametrize("recipe", [quick_recipe, quick_compcap, quick_transformer])
def test_every_stage_trains_in_bf16_and_reaches_the_weights_that_it_does_in_fp32(
    scenes, tmp_path, monkeypatch, recipe
):
    reached = {"fp32": set(), "bf16": set()}

    def note(stage, _):
        names = (name for name, p in stage.model.named_parameters() if p.grad is not None)
        reached[stage.task.precision] |= {(type(stage), name) for name in names}

    monkeypatch.setattr(Stage, "on_before_optimizer_step", note)
    extra = ["joint.predicted_plans=0.5"] if recipe is quick_recipe else []
    for precision in reached:
        train(recipe(f"precision={precision}", *extra), scenes, tmp_path / precision)
    assert reached["bf16"] == reached["fp32"]
    record = evaluate([tmp_path / "bf16"], scenes)
    assert {cost["precision"] for cost in [record.cost, *record.models[0]["cost"]]} == {"bf16"}
    first = record.models[0]["cost"][0]["stage"]
    assert not same_weights(tmp_path / "bf16" / first, tmp_path / "fp32" / first)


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


def test_the_manuals_captioner_from_outside_trains_and_is_scored(scenes, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
    for language, name in (("python", "gru.py"), ("yaml", "gru.yaml")):
        (tmp_path / name).write_text(manual.split(f"```{language}")[1].split("```")[0])
    monkeypatch.syspath_prepend(tmp_path)
    train(load_recipe(str(tmp_path / "gru.yaml"), ["logging.wandb=disabled"]), scenes, tmp_path / "run")
    record = evaluate([tmp_path / "run"], scenes, "train")
    assert (record.models[0]["stage"], record.plan_order) == ("scst", None)
    assert record.scores["BLEU-1"] > 50


def test_a_recipe_refuses_features_from_another_backbone_than_its_own(cli, painter, tmp_path):
    refused = cli("train", "hsplan-flickr8k", "--data", painter / "data", "--run", tmp_path / "run")
    assert (refused.status, "`extract --backbone owlvit`" in refused.err) == (2, True)
    assert not (tmp_path / "run").exists()
