import json
import shutil
import socket

import pytest
import torch

from captionplan.data.synthetic import synth
from captionplan.experiments.evaluate import evaluate
from captionplan.models.checkpoint import Checkpoint
from captionplan.runtime.errors import InputError
from captionplan.runtime.hardware import Ranks
from tests.processes import gradients
from tests.samples import QUICK


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


@pytest.mark.slow
def test_three_ranks_give_one_processs_gradients_and_validation_in_every_stage(scenes, tmp_path, start):
    """The 32 training images make batches of 10, 10, 10 and 2, each in six pieces. One rank validates."""
    job = start(scenes, tmp_path / "three", 3, 2, module="tests.processes.gradients")
    gradients.record(scenes, tmp_path / "one", 1)
    job.ended()
    one, three = (torch.load(tmp_path / name / "gradients.pt") for name in ("one", "three"))
    assert [len(steps) for steps in one.values()] == [4] * 11
    assert all(any(grad.any() for grad in step.values()) for steps in one.values() for step in steps)
    torch.testing.assert_close(three, one, rtol=1e-3, atol=1e-5)
    for path in (tmp_path / "one").glob("*/*/model.ckpt"):
        other = tmp_path / "three" / path.relative_to(tmp_path / "one")
        assert Checkpoint.load(other).validation == pytest.approx(Checkpoint.load(path).validation)
        assert [log.name for log in other.parent.glob("log/*")] == ["version_0"]


@pytest.mark.parametrize(
    ("split", "images", "ranks"), [("train", 112, 2), pytest.param("test", 1, 2, marks=pytest.mark.slow)]
)
def test_evaluation_gives_each_image_once_and_the_same_caption(
    finished_run, tmp_path, start, split, images, ranks
):
    synth(tmp_path / "data", 140 if images > 1 else 10)
    run = shutil.copytree(finished_run, tmp_path / "run")
    options = ["--data", tmp_path / "data", "--split", split, "--out", tmp_path / "out.json", "--json"]
    printed = json.loads(start("evaluate", run, *options, "--cpus", ranks).ended().out)
    alone = evaluate([run], tmp_path / "data", split)
    assert (printed["images"], printed["scores"], printed["cost"]["ranks"]) == (images, alone.scores, ranks)
    expected = [{key: entry[key] for key in ("image_id", "caption")} for entry in alone.captions]
    written = json.loads((tmp_path / "out.json").read_text())
    assert [{key: entry[key] for key in ("image_id", "caption")} for entry in written] == expected


@pytest.mark.parametrize("rank", [pytest.param(0, marks=pytest.mark.slow), 1])
def test_a_rank_that_fails_ends_the_job_with_its_message(scenes, tmp_path, start, rank):
    command = ["train", "hsplan-tiny", "--data", scenes, "--run", tmp_path, "--cpus", 2, *QUICK]
    job = start(*command, MISHAP=f"raise,PointerStage,1,{rank}").ended(None)
    assert (job.err.count("ZeroDivisionError"), job.err.count("Traceback")) == (1, 1)
    assert not list(tmp_path.glob("*/model.ckpt"))


@pytest.mark.parametrize("launcher", [pytest.param("torchrun", marks=pytest.mark.slow), "srun"])
def test_two_nodes_train_together(scenes, tmp_path, start, launcher):
    """Both nodes are this machine. For srun, the test sets the variables that it would."""
    port, jobs = free_port(), []
    command = ["train", "hsplan-tiny", "--data", scenes, "--run", tmp_path, "--through", "pointer", *QUICK]
    for node in "01":
        if launcher == "torchrun":
            where = ["--nnodes", 2, "--node-rank", node, "--master-addr", "127.0.0.1", "--master-port", port]
            jobs.append(start(*where, "-m", "--", "captionplan", *command, module="torch.distributed.run"))
        else:
            slurm = {"NTASKS": "2", "NTASKS_PER_NODE": "1", "NNODES": "2", "PROCID": node, "NODEID": node}
            variables = {f"SLURM_{key}": value for key, value in (slurm | {"LOCALID": "0"}).items()}
            jobs.append(
                start(
                    *command,
                    "--cpus",
                    1,
                    "--nodes",
                    2,
                    **variables,
                    MASTER_ADDR="127.0.0.1",
                    MASTER_PORT=port,
                )
            )
    assert ["kept epoch 1" in job.ended().err for job in jobs] == [True, False]
    assert Checkpoint.load(tmp_path / "pointer" / "model.ckpt").cost[0]["ranks"] == 2
    assert not [line for job in jobs for line in job.err.splitlines() if "site-packages" in line]  # warnings


def test_ranks_with_different_data_are_refused(monkeypatch):
    monkeypatch.setattr(Ranks, "gather", lambda _, own: [own, own, "stale"])
    with pytest.raises(InputError, match="Rank 2 has another dataset"):
        Ranks(count=3).check_alike("fresh")


@pytest.mark.parametrize(
    ("options", "variables", "message"),
    [
        (["--gpus", 99], {}, f"asks for 99, and this machine has {torch.cuda.device_count()}"),
        (["--gpus", 1, "--cpus", 2], {}, "not both"),
        (["--cpus", 2, "--nodes", 2], {}, "needs torchrun or srun"),
        (
            ["--cpus", 4],
            {"TORCHELASTIC_RUN_ID": "x", "LOCAL_WORLD_SIZE": "2", "WORLD_SIZE": "2"},
            "started 2",
        ),
    ],
)
@pytest.mark.parametrize("command", [["train", "hsplan-tiny", "--run"], ["evaluate"]])
def test_devices_that_are_not_there_are_refused_first(
    cli, monkeypatch, tmp_path, command, options, variables, message
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    refusal = cli(*command, tmp_path / "run", "--data", "nowhere", *options)
    assert (refusal.status, message in refusal.err, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize(
    "recipe", [f"{name}-tiny" for name in ("hsplan", "compcap", "wordplan", "transformer", "eta")]
)
def test_every_gpu_trains_and_evaluates_in_bf16(tmp_path, start, recipe):
    synth(tmp_path / "data")
    shared = ["--data", tmp_path / "data", "--gpus", torch.cuda.device_count()]
    start("train", recipe, "--run", tmp_path / "run", *shared, "precision=bf16").ended()
    assert (
        json.loads(start("evaluate", tmp_path / "run", *shared, "--json").ended().out)["scores"]["CIDEr-D"]
        > 200
    )
