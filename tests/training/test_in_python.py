import logging
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from lightning.pytorch import Callback

import captionplan
from tests.samples import QUICK, same_weights


class CtrlC(Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 1:
            signal.raise_signal(signal.SIGINT)


def surroundings():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return handlers, logging.getLogger("lightning.pytorch").level, torch.get_rng_state().tolist()


def test_it_trains_in_a_thread_and_returns_a_model_once_that_can_write(
    scenes, dataset, finished_run, tmp_path
):
    def train(through):
        return captionplan.train("hsplan-tiny", str(scenes), tmp_path, overrides=QUICK, through=through)

    with ThreadPoolExecutor(1) as thread:
        planner, model = thread.map(train, ["pointer", "captioner"])
    assert planner is None
    assert model.caption(dataset.images[0].id, data=scenes).plan
    assert same_weights(tmp_path / "captioner", finished_run / "captioner")


def test_ctrl_c_saves_and_leaves_the_process_as_it_was(scenes, finished_run, tmp_path, caplog):
    caplog.set_level(logging.INFO, "lightning.pytorch")
    overrides = {
        "model.width": 16,
        "logging.wandb": "disabled",
        "pointer": {"epochs": 1, "callbacks": [CtrlC]},
    }
    before = surroundings()
    with pytest.raises(KeyboardInterrupt):
        captionplan.train("hsplan-tiny", scenes, tmp_path, overrides=overrides, through="pointer")
    assert surroundings() == before
    assert torch.load(tmp_path / "pointer" / "resume.ckpt")["step"] == 2
    captionplan.train("hsplan-tiny", scenes, tmp_path, overrides=overrides, through="pointer")
    assert same_weights(tmp_path / "pointer", finished_run / "pointer")


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"overrides": {"scst.rate": 1e-5}}, "`overrides`: there is no recipe key scst.rate"),
        ({"overrides": [("seed", 1)]}, "as a dict, or as a list of strings"),
        ({"recipe": {"seed": 1}}, "`recipe` has to be a name or a path"),
        ({"run": f"{__file__}/run"}, "is inside a file, not a folder"),
    ],
)
def test_faults_are_input_errors(scenes, tmp_path, changed, message):
    with pytest.raises(captionplan.InputError, match=message):
        captionplan.train(**{"recipe": "hsplan-tiny", "data": scenes, "run": tmp_path} | changed)


def test_the_notebooks_own_wandb_run_stays_open(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    import wandb

    own = wandb.init(dir=tmp_path, mode="offline", settings=wandb.Settings(console="off"))
    try:
        overrides = [*QUICK, "logging.wandb=offline"]
        captionplan.train("hsplan-tiny", scenes, tmp_path / "run", overrides=overrides, through="pointer")
        own.log({"mine": 1})
        assert wandb.run is own
        assert len(list(tmp_path.glob("run/pointer/wandb/offline-run-*"))) == 1
    finally:
        own.finish()
        wandb.teardown()
