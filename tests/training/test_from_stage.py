from captionplan.models.checkpoint import Checkpoint
from tests.samples import QUICK


def trained(run):
    return sorted(path.parent.name for path in run.glob("*/model.ckpt"))


def test_init_says_what_it_skips_and_from_trains_it_again(cli, finished_run, scenes, tmp_path):
    train = ["train", "hsplan-tiny", "--data", scenes, *QUICK, "--init", finished_run, "--run"]
    assert "add --from pointer" in cli(*train, tmp_path / "a").err
    assert trained(tmp_path / "a") == ["scst"]
    assert cli(*train, tmp_path / "b", "--from", "captioner", "--through", "joint").status == 0
    assert trained(tmp_path / "b") == ["captioner", "joint"]
    assert Checkpoint.load(tmp_path / "b" / "captioner" / "model.ckpt").parent["stage"] == "scst"


def test_from_needs_a_stage_and_weights_to_start_from(cli, finished_run, scenes, tmp_path):
    train = ["train", "hsplan-tiny", "--data", scenes, *QUICK, "--run"]
    assert "Add --init" in cli(*train, tmp_path / "run", "--from", "joint").err
    assert "the stages to train are pointer, captioner" in cli(*train, tmp_path / "run", "--from", "xe").err
    assert not (tmp_path / "run").exists()
    assert cli(*train, finished_run, "--from", "joint").err.count("already finished") == 4
