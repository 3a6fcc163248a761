"""`${oc.env:NAME}` works, and its text is in nothing that is shared."""

from dataclasses import dataclass
from typing import ClassVar

import pytest
from lightning.pytorch import Callback

from captionplan.models.baselines.nic import NIC
from captionplan.models.checkpoint import Checkpoint

SECRET = "hunter2hunter2"
RECIPE = """
extends: nic-tiny
stages: [captioner]
model: {name: "tests.training.test_environment:Private", width: "${oc.env:WIDTH}", token: "${oc.env:TOKEN}"}
captioner: {epochs: 1, schedule: "${oc.env:SCHEDULE}"}
callbacks: [{"tests.training.test_environment:Notify": {url: "hooks/${oc.env:TOKEN}"}}]
logging: {study: "${oc.env:TOKEN}", row: "${logging.study}-row"}
"""


class Notify(Callback):
    urls: ClassVar = []

    def __init__(self, url):
        self.urls.append(url)


class Private(NIC):
    @dataclass(frozen=True)
    class Config(NIC.Config):
        token: str = ""


@pytest.fixture
def command(scenes, tmp_path, monkeypatch):
    for name, value in {"TOKEN": SECRET, "WIDTH": "12", "SCHEDULE": "cosine"}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    return ["train", tmp_path / "recipe.yaml", "--data", scenes, "--run", tmp_path / "run"]


def test_a_secret_reaches_its_user_and_no_file(command, cli, scenes, tmp_path, monkeypatch):
    run = tmp_path / "run"
    assert cli(*command).status == cli("evaluate", run, "--data", scenes, "--trust-code").status == 0
    assert cli("export", run, "--out", run / "exported", "--trust-code").status == 0
    assert set(Notify.urls) == {f"hooks/{SECRET}"}
    assert list(run.rglob("*.wandb"))
    assert [path for path in run.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()] == []

    recipe = Checkpoint.load(run / "captioner" / "model.ckpt").recipe
    assert (recipe["model"]["width"], recipe["captioner"]["schedule"]) == (12, "cosine")
    assert "already finished" in cli(*command).err
    monkeypatch.setenv("TOKEN", "another")
    assert "other settings" in cli(*command).err
    for name in ("TOKEN", "WIDTH", "SCHEDULE"):
        monkeypatch.delenv(name)
    assert cli("evaluate", run, "--data", scenes, "--trust-code").status == 0


def test_a_project_from_the_environment_is_not_stored(cli, scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    changes = [
        "stages=[captioner]",
        "captioner.epochs=1",
        "logging.wandb=disabled",
        "logging.project=${oc.env:TOKEN}",
    ]
    assert cli("train", "nic-tiny", "--data", scenes, "--run", tmp_path, *changes).status == 0
    assert SECRET not in cli("evaluate", tmp_path, "--data", scenes, "--json").out
    assert SECRET.encode() not in (tmp_path / "captioner" / "model.ckpt").read_bytes()
