"""Methods, networks and stages from outside the package."""

import json
import shutil
from dataclasses import dataclass, replace
from typing import ClassVar

import pytest

import captionplan
from captionplan.models.baselines.transformer import Transformer
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.hsplan.network import HSPlan
from captionplan.models.method import Method
from captionplan.runtime.errors import InputError
from captionplan.training.recipes import load_recipe
from captionplan.training.train import train
from tests.models.toy_method import OpeningStage
from tests.samples import quick_recipe, quick_transformer

HERE = "tests.models.test_outside"
RECIPE = """
precision: fp32
logging: {wandb: disabled}
model: {name: "tests.models.toy_method:FirstThing", width: 16, heads: 2, feed_forward: 16, encoder_layers: 0,
        decoder_layers: 1}
opening: {epochs: 2, lr: 0.03}
captioner: {epochs: 1}
"""


@pytest.fixture(scope="module")
def toy(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    (folder / "toy.yaml").write_text(RECIPE)
    train(load_recipe(str(folder / "toy.yaml")), scenes, folder / "run")
    return folder


def test_a_toy_method_trains_its_own_stage_and_then_a_shared_one(cli, toy, scenes):
    stages = json.loads(cli("inspect", toy / "run", "--json").out)["stages"]
    assert list(stages) == ["opening", "captioner"]
    assert "val/opening_loss" in stages["opening"]
    again = cli("train", toy / "toy.yaml", "--data", scenes, "--run", toy / "run")
    assert again.err.count("already finished") == 2
    changed = cli("train", toy / "toy.yaml", "--data", scenes, "--run", toy / "run", "opening.lr=1")
    assert (changed.status, "opening.lr: 0.03 -> 1.0" in changed.err) == (2, True)
    early = cli("evaluate", toy / "run", "--data", scenes, "--stage", "opening", "--trust-code")
    assert (early.status, "Train its captioner" in early.err) == (2, True)


def test_a_toy_method_is_evaluated_with_its_own_measure_and_oracle(cli, toy, scenes):
    own, oracle = (
        json.loads(
            cli(
                "evaluate", toy / "run", "--data", scenes, "--split", "train", "--json", "--trust-code", *more
            ).out
        )
        for more in ([], ["--oracle", "opening"])
    )
    assert 0 < own["measures"]["opening"]["right"] < oracle["measures"]["opening"]["right"] == 1
    assert cli("report", toy / "run", "--out", toy / "report").status == 0
    assert "with oracle opening" in (toy / "report" / "report.html").read_text()


def test_a_toy_method_captions_and_draws(cli, toy, scenes):
    result = captionplan.load(toy / "run", trust_code=True).caption("scene00038", data=scenes)
    (step,) = result.plan
    assert f"1. {step.label}</b> <small>#{step.region}<" in result._repr_html_()
    assert (
        cli("gallery", "--run", toy / "run", "--data", scenes, "--out", toy / "g.html", "--trust-code").status
        == 0
    )
    assert (toy / "g.html").read_text().count('class="box m0') == 4
    with pytest.raises(InputError, match="cannot follow a typed plan"):
        captionplan.load(toy / "run", trust_code=True).caption("scene00038", data=scenes, plan=[0])


def test_a_toy_method_is_a_studys_row(cli, toy, scenes, tmp_path):
    (toy / "study.yaml").write_text("recipe: toy.yaml\nrows: [{name: toy}]")
    shutil.copytree(toy / "run", tmp_path / "study" / "toy" / "seed-0")
    assert cli("study", toy / "study.yaml", "--data", scenes, "--run", tmp_path).status == 0
    assert (tmp_path / "records" / "study" / "toy.seed-0.json").is_file()


def test_a_copy_of_a_stage_is_no_stage(cli, toy, tmp_path):
    shutil.copytree(toy / "run", tmp_path / "run")
    shutil.copytree(toy / "run" / "opening", tmp_path / "run" / "zbackup")
    assert list(json.loads(cli("inspect", tmp_path / "run", "--json").out)["stages"]) == [
        "opening",
        "captioner",
    ]


class OwnStage(Transformer):
    stages = ("warmup", "captioner")


class NoPointer(Transformer):
    stages = ("pointer", "captioner", "joint", "scst")


class NoClassifier(Transformer):
    stages = ("phrases", "captioner", "scst")


class NoNetwork(Method):
    pass


class NoStage(Method):
    network = Transformer
    stages: ClassVar = {"captioner": dict}


class NoSuchPart(Method):
    network = Transformer
    stages: ClassVar = {"opening": OpeningStage, **Method.stages}


class TakenName(Method):
    network = Transformer
    stages: ClassVar = {"data": OpeningStage}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("OwnStage", "has 'warmup', but may have only phrases, sentences, captioner, scst"),
        ("NoPointer", "has 'pointer'"),
        ("NoClassifier", "trains a model's 'phrases'"),
        ("NoNetwork", "network needs to be an nn.Module"),
        ("NoStage", "subclass of Stage"),
        ("NoSuchPart", "trains a model's 'opening'"),
        ("TakenName", "stage named 'data'"),
    ],
)
def test_an_outside_class_that_cannot_work_is_refused_before_any_work(scenes, tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        train(quick_transformer(f"model.name={HERE}:{name}"), scenes, tmp_path / "run")
    assert not (tmp_path / "run").exists()


class MyPlanner(HSPlan):
    @dataclass(frozen=True)
    class Config(HSPlan.Config):
        mine: int = 1


@pytest.mark.parametrize("name", [f"{HERE}:MyPlanner", "captionplan.models.hsplan.network:HSPlan"])
def test_a_stored_name_of_a_planner_or_its_subclass_still_plans(finished_run, scenes, tmp_path, name):
    checkpoint = Checkpoint.load(finished_run / "scst" / "model.ckpt")
    replace(checkpoint, recipe=quick_recipe(f"model.name={name}").whole()).save(tmp_path / "mine.ckpt")
    ours, theirs = (
        captionplan.load(run, trust_code=not name.startswith("captionplan.")).caption(
            "scene00038", data=scenes, plan=[1, 0]
        )
        for run in (finished_run, tmp_path / "mine.ckpt")
    )
    assert ours == theirs
