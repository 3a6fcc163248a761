"""Each stage learns the synthetic task, and fails to when the features are another scene's."""

import csv

import pytest

from captionplan.data.synthetic import synth
from captionplan.experiments.evaluate import evaluate
from captionplan.models.checkpoint import Checkpoint
from captionplan.training.recipes import load_recipe
from captionplan.training.train import train


def trained(folder, shuffled, model="hsplan", through=None):
    synth(folder / "data", 300, shuffled=shuffled)
    train(load_recipe(f"{model}-tiny", ["logging.wandb=disabled"]), folder / "data", folder / "run", through)
    return lambda stage: evaluate([folder / "run"], folder / "data", "val", stage), folder / "run"


@pytest.fixture(scope="module")
def true(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("true"), shuffled=False)


@pytest.fixture(scope="module")
def shuffled(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("shuffled"), shuffled=True)


@pytest.mark.slow
def test_the_plain_transformer_learns(tmp_path):
    score, _ = trained(tmp_path, False, "transformer", through="captioner")
    assert score(None).scores["CIDEr-D"] > 300


def test_the_pointer_learns_the_order_of_mention(true, shuffled):
    order, control = true[0]("pointer").plan_order, shuffled[0]("pointer").plan_order
    assert order["pointer_pairs"] > 0.72 > 0.62 > order["confidence_pairs"]
    assert order["pointer_pairs"] > control["pointer_pairs"] + 0.15


@pytest.mark.parametrize("stage", ["captioner", "joint", "scst"])
def test_captions_depend_on_the_image(true, shuffled, stage):
    record = true[0](stage)
    assert record.scores["CIDEr-D"] > 400 > 100 > shuffled[0](stage).scores["CIDEr-D"]
    assert len({entry["caption"] for entry in record.captions}) >= 28
    assert record.bad_endings == 0


def test_scst_raises_its_reward(true):
    with (true[1] / "scst" / "log" / "version_0" / "metrics.csv").open() as file:
        rewards = [float(row["train/reward"]) for row in csv.DictReader(file) if row["train/reward"]]
    assert rewards[-1] > rewards[0] + 5


@pytest.mark.slow
def test_compcaps_three_modules_learn(tmp_path):
    def validation(run, stage):
        return Checkpoint.load(run / stage / "model.ckpt").validation

    score, run = trained(tmp_path / "true", False, "compcap")
    _, control = trained(tmp_path / "shuffled", True, "compcap", through="phrases")
    recalls = [validation(folder, "phrases")["val/recall_at_7"] for folder in (run, control)]
    assert recalls[0] > 0.55 > 0.35 > recalls[1]
    assert validation(run, "connector")["val/connector_accuracy"] > 0.65
    assert min(validation(run, "completeness")[f"val/{kind}_accuracy"] for kind in ("whole", "part")) > 0.9
    record = score(None)
    assert record.scores["CIDEr-D"] > 200
    assert record.diversity["unique"] > 0.9
