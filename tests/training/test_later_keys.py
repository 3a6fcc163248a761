"""A recipe key that a later release adds, or a user adds to their own class, disturbs no finished work."""

from dataclasses import dataclass

import pytest

from captionplan.experiments.record import Record
from captionplan.experiments.rows import rows_of
from captionplan.models import catalogue
from captionplan.models.baselines.transformer import Transformer
from captionplan.models.method import Method
from captionplan.models.stages.captioner import CaptionerSettings, CaptionerStage
from captionplan.runtime.migrations import ADDED

STUDY = """
recipe: transformer-tiny
through: captioner
set: {model.width: 16, captioner.epochs: 1, logging.wandb: disabled}
rows: [{name: a}]
"""


@dataclass(frozen=True)
class NextSettings(CaptionerSettings):
    novelty: float = 0.0


@dataclass(frozen=True)
class NextConfig(Transformer.Config):
    depth: int = 1


class NextStage(CaptionerStage):
    Settings = NextSettings


class NextTransformer(Transformer):
    Config = NextConfig


@pytest.fixture
def next_release(monkeypatch):
    """Calling it gives the Transformer and its first stage a key each."""

    def upgrade():
        monkeypatch.setitem(ADDED, "transformer", {"model": {"depth": 1}, "captioner": {"novelty": 0.0}})
        parts = {"network": NextTransformer, "stages": Method.stages | {"captioner": NextStage}}
        monkeypatch.setitem(catalogue.MODELS, "transformer", type("Next", (Method,), parts))

    return upgrade


def test_a_study_stays_done_and_a_new_seed_joins_its_row(cli, scenes, tmp_path, next_release):
    (tmp_path / "s.yaml").write_text(STUDY)
    study = ["study", tmp_path / "s.yaml", "--data", scenes, "--run", tmp_path]
    assert cli(*study).status == 0
    next_release()
    result = cli(*study, "--seeds", "0,1")
    assert result.status == 0
    assert "done" in result.out.splitlines()[0]
    assert result.err.count("training from") == 1
    (row,) = rows_of([Record.load(path) for path in (tmp_path / "records" / "s").glob("*.json")])
    assert len(row.records) == 2
    for change in ("captioner.novelty=0.5", "model.depth=2"):
        assert "has other settings" in cli(*study, "--dry-run", change).out


class Mine(Transformer):
    pass


def test_a_run_stays_finished_when_a_users_network_gains_a_key(cli, scenes, tmp_path, monkeypatch):
    train = ["train", "transformer-tiny", "--data", scenes, "--run", tmp_path, f"model.name={__name__}:Mine"]
    train += ["model.width=16", "captioner.epochs=1", "scst.epochs=1", "logging.wandb=disabled"]
    assert cli(*train).status == 0
    monkeypatch.setitem(globals(), "Mine", NextTransformer)
    assert cli(*train).err.count("already finished") == 2
    assert "model.depth: None -> 2" in cli(*train, "model.depth=2").err
