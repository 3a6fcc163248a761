"""What a GPU, several ranks and SLURM change, as far as one CPU process can show it."""

import os
import pickle
import signal
import threading

import pytest
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch.distributed.utils import _to_kwargs

from captionplan.data.batch import Captions
from captionplan.data.batching import Batches
from captionplan.data.datamodule import CaptionDataModule
from captionplan.data.synthetic import KIND
from captionplan.models.catalogue import method_of
from captionplan.models.stages.captioner import CaptionerStage
from captionplan.models.stages.stage import Stage, Task
from captionplan.runtime import hardware
from captionplan.runtime.devices import Devices
from captionplan.runtime.errors import InputError
from captionplan.runtime.hardware import Ranks
from captionplan.training import resuming
from captionplan.training.fit import ddp_for, warn_of_small_shares
from captionplan.training.recipes import load_recipe
from captionplan.training.train import train
from tests.samples import QUICK, build_network, quick_recipe, same_weights


def built(dataset, name, *changes):
    torch.manual_seed(0)
    recipe = quick_recipe("model.dropout=0", "model.feature_dropout=0", *changes)
    network = build_network(recipe, KIND, len(dataset.vocabulary), None)
    return method_of(recipe).stages[name](network, recipe.section(name), Task(dataset, 20, recipe.decoding))


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    return lambda: monkeypatch.setattr(hardware, "runs_ahead", lambda device: True)


@pytest.mark.parametrize("plan", ["prefix", "full"])
@pytest.mark.parametrize("name", ["pointer", "captioner", "joint", "scst"])
def test_the_path_that_does_not_wait_gives_the_same_gradient(dataset, as_on_a_gpu, name, plan):
    def gradient():
        stage = built(dataset, name, f"model.plan={plan}", "joint.fronted=0.5", "joint.predicted_plans=0.5")
        stage.generator.manual_seed(0)
        stage.training_step(Batches(dataset, None, 20)[[0, 1, 2, 3]]).backward()
        return {key: weights.grad for key, weights in stage.named_parameters() if weights.grad is not None}

    usual = gradient()
    as_on_a_gpu()
    torch.testing.assert_close(gradient(), usual, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", ["transformer", "updown", "hsplan"])
def test_a_step_counts_no_words_after_the_loader_and_ddp_have_handled_its_batch(dataset, as_on_a_gpu, name):
    """A tensor on the meta device has no values, so reading one fails."""
    as_on_a_gpu()
    recipe, meta = load_recipe(f"{name}-tiny"), torch.device("meta")
    network = build_network(recipe, KIND, len(dataset.vocabulary), None)
    stage = CaptionerStage(network, recipe.captioner, Task(dataset, 20, recipe.decoding)).to(meta)
    batch = next(iter(CaptionDataModule(Batches(dataset, None, 20)).train_dataloader()))
    batch = move_data_to_device(pickle.loads(pickle.dumps(batch)), meta)
    ((batch,),), _ = _to_kwargs((batch,), {}, meta, False)
    stage.loss(batch).backward()
    with pytest.raises((RuntimeError, NotImplementedError)):
        stage.loss(batch._replace(captions=Captions(*batch.captions)))


@pytest.mark.parametrize("looks", [False, True])
def test_ddp_looks_for_unused_weights_only_where_there_are_some(dataset, looks):
    stage, data = built(dataset, "scst"), CaptionDataModule(Batches(dataset, None, 20))
    stage.model.spare = torch.nn.Parameter(torch.ones(1), requires_grad=looks)
    assert ddp_for(stage, data)._ddp_kwargs["find_unused_parameters"] == looks
    assert (stage.training_totals.sums, [own for own in stage.parameters() if own.grad is not None]) == (
        {},
        [],
    )


def test_ranks_confer_less_often_than_they_step_and_still_blame_the_right_batch(
    scenes, tmp_path, monkeypatch, as_on_a_gpu
):
    looks, spoiled, step = [], [], Stage.training_step

    def spoil(stage, batch):
        spoiled.append(stage.task.dataset.images[batch.images[0]].id)
        return step(stage, batch) * (torch.nan if stage.global_step == 5 else 1)

    as_on_a_gpu()
    monkeypatch.setattr(resuming, "SECONDS_A_LOOK", 200)
    monkeypatch.setattr(Ranks, "greatest", lambda _, *numbers: looks.append(numbers) or list(numbers))
    monkeypatch.setattr(Stage, "training_step", spoil)
    with pytest.raises(InputError, match="loss is not finite in epoch 1, batch 6") as refusal:
        train(quick_recipe("pointer.batch_size=2"), scenes, tmp_path)
    assert (len(spoiled), len(looks), str(spoiled[5]) in str(refusal.value)) == (16, 2, True)
    assert not list(tmp_path.glob("*/*.ckpt"))


def test_training_goes_on_during_a_save_which_holds_the_earlier_weights(scenes, tmp_path, monkeypatch):
    later, seen, save = threading.Event(), {}, resuming.save_tensors

    def note(stage, *_):
        seen[stage.global_step] = {key: own.clone() for key, own in stage.model.state_dict().items()}
        if stage.global_step == 6:
            later.set()

    def slow(path, form, state):
        assert later.wait(60)
        if state["step"] == 4:
            seen["saved"] = state["weights"]
        save(path, form, state)

    monkeypatch.setattr(Stage, "on_train_batch_start", note)
    monkeypatch.setattr(resuming, "save_tensors", slow)
    train(quick_recipe("pointer.epochs=2"), scenes, tmp_path, "pointer")
    torch.testing.assert_close(dict(seen["saved"]), seen[4], rtol=0, atol=0)
    assert not (tmp_path / "pointer" / "resume.ckpt").exists()


def test_slurms_warning_saves_and_requeues(scenes, finished_run, tmp_path, monkeypatch, cli):
    (scontrol := tmp_path / "scontrol").write_text(
        f'#!/bin/sh\nls {tmp_path}/run/pointer > {tmp_path}/"$1-$2"\n'
    )
    scontrol.chmod(0o755)
    command = [
        "train",
        "hsplan-tiny",
        "--data",
        scenes,
        "--run",
        tmp_path / "run",
        "--through",
        "pointer",
        *QUICK,
    ]
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        for name, value in {"JOB_ID": "90", "ARRAY_JOB_ID": "88", "ARRAY_TASK_ID": "2"}.items():
            patch.setenv(f"SLURM_{name}", value)
        patch.setattr(Stage, "on_train_batch_start", lambda *_: signal.raise_signal(signal.SIGUSR1))
        assert cli(*command).status == 128 + signal.SIGUSR1
    assert "resume.ckpt" in (tmp_path / "requeue-88_2").read_text()
    assert cli(*command).status == 0
    assert same_weights(tmp_path / "run" / "pointer", finished_run / "pointer")


@pytest.mark.parametrize("job", ["interactive", "bash", "mine"])
@pytest.mark.parametrize(("step", "ranks"), [("0", 2), ("4294967290", 1)])
def test_srun_is_noticed_whatever_the_job_is_called_and_sallocs_shell_is_not(monkeypatch, job, step, ranks):
    for name, value in {
        "JOB_NAME": job,
        "NTASKS": "2",
        "NTASKS_PER_NODE": "2",
        "PROCID": "0",
        "STEP_ID": step,
    }.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setattr("captionplan.runtime.devices.default_device", lambda: torch.device("cpu"))
    assert Devices.choose().count == ranks


@pytest.mark.parametrize(("recipe", "warns"), [("hsplan-coco", True), ("hsplan-coco-large", False)])
def test_a_tiny_share_draws_a_warning(capsys, recipe, warns):
    warn_of_small_shares("joint", load_recipe(recipe).joint.batch_size, Ranks(torch.device("cuda"), count=4))
    assert ("only 2 images" in capsys.readouterr().err) == warns
