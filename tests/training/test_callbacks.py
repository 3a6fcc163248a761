import csv
import signal
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback

from captionplan.models.checkpoint import Checkpoint
from captionplan.models.stages.captioner import CaptionerStage
from captionplan.runtime.errors import InputError
from captionplan.training.loading import load_method
from captionplan.training.train import train
from tests.samples import quick_transformer, same_weights

HERE = __name__
# No epoch gains 1000, so the first is the last gain and the third is the last epoch. An epoch has 4 steps.
PATIENT = "EarlyStopping: {patience: 2, min_delta: 1000}"
seen = []


class Watch(Callback):
    """Notes what the Trainer says at each step and epoch, and counts them as its state."""

    def __init__(self, stop_after=None):
        self.stop_after, self.calls = stop_after, 0

    def note(self, trainer, *more):
        self.calls += 1
        seen.append((self.calls, trainer.current_epoch, trainer.global_step, trainer.max_epochs, *more))

    def on_train_epoch_start(self, trainer, pl_module):
        self.note(trainer)

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.note(trainer, batch_idx, trainer.num_training_batches)
        trainer.should_stop = trainer.global_step == self.stop_after

    def on_train_epoch_end(self, trainer, pl_module):
        self.note(trainer, *(float(trainer.callback_metrics[key]) for key in ("train/loss", "val/CIDEr-D")))
        self.log("calls", float(self.calls))

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state_dict):
        self.calls = state_dict["calls"]


class Unsavable(Callback):
    def state_dict(self):
        return {"where": Path()}


def recipe(callbacks, *more):
    listed = f"captioner.callbacks=[{callbacks}]"
    return quick_transformer("stages=[captioner]", "captioner.epochs=9", listed, *more)


def rows(run):
    logs = sorted(run.glob("captioner/log/*/metrics.csv"))
    found = [row for log in logs for row in csv.DictReader(log.read_text().splitlines())]
    return [{key: value for key, value in row.items() if value} for row in found]


WATCHED = recipe(
    f"{PATIENT}, {HERE}:Watch, ModelCheckpoint: {{save_top_k: -1}}",
    "callbacks=[learningratemonitor]",
    "captioner.micro_batches=2",
    "logging.every_steps=2",
)


@pytest.fixture(scope="module")
def unbroken(scenes, tmp_path_factory):
    seen.clear()
    train(WATCHED, scenes, run := tmp_path_factory.mktemp("unbroken"))
    return run, list(seen)


def test_an_early_stop_finishes_the_stage_with_its_best_epoch_and_true_cost(unbroken):
    run, _ = unbroken
    kept = Checkpoint.load(run / "captioner" / "model.ckpt")
    epochs = [row for row in rows(run) if "val/caption_loss" in row]
    assert [(row["epoch"], row["step"]) for row in epochs] == [("1", "4"), ("2", "8"), ("3", "12")]
    assert kept.validation["val/caption_loss"] == min(float(row["val/caption_loss"]) for row in epochs)
    assert kept.cost[0]["epochs"] == 3
    assert len(list(run.glob("captioner/checkpoints/*.ckpt"))) == 3


def test_steps_and_learning_rates_have_rows_of_their_own(unbroken):
    logged = rows(unbroken[0])
    assert [int(row["step"]) for row in logged if "train/loss_step" in row] == [2, 4, 6, 8, 10, 12]
    assert [int(row["step"]) for row in logged if "lr-AdamW/pg1" in row][-1] == 11


def test_a_checkpoint_opens_without_its_callbacks(unbroken, monkeypatch):
    monkeypatch.delattr(f"{HERE}.Watch")
    assert load_method(unbroken[0]).writes


def test_stops_anywhere_change_nothing_that_a_callback_sees(scenes, unbroken, tmp_path, monkeypatch):
    """Within a step, in an epoch's last step, in a validation, and between the early stop and the end."""
    stops = {("step", 1), ("step", 7), ("validation", 12), ("end", 12)}

    def stop_once(kind):
        def hook(stage, *_):
            if (kind, stage.global_step) in stops:
                stops.remove((kind, stage.global_step))
                if kind == "end":
                    raise SystemExit
                signal.raise_signal(signal.SIGTERM)

        return hook

    monkeypatch.setattr(CaptionerStage, "on_train_batch_start", stop_once("step"))
    monkeypatch.setattr(CaptionerStage, "on_validation_batch_start", stop_once("validation"))
    monkeypatch.setattr(CaptionerStage, "on_train_end", stop_once("end"))
    seen.clear()
    for _ in range(len(stops)):
        with pytest.raises(SystemExit):
            train(WATCHED, scenes, tmp_path)
    assert train(WATCHED, scenes, tmp_path).cost[0]["epochs"] == 3
    run, expected = unbroken
    assert seen == expected
    assert rows(tmp_path) == rows(run)
    assert same_weights(tmp_path / "captioner", run / "captioner")


def test_a_stop_within_an_epoch_is_validated_and_kept(scenes, tmp_path):
    kept = train(recipe(f"{HERE}:Watch: {{stop_after: 6}}"), scenes, tmp_path)
    steps = [row["step"] for row in rows(tmp_path) if "train/loss" in row]
    assert (kept.cost[0]["epochs"], kept.validation["epoch"], steps) == (2, 2, ["4", "6"])


def test_only_callbacks_that_can_change_the_weights_make_another_stage(scenes, unbroken):
    run, _ = unbroken
    kept = Checkpoint.load(run / "captioner" / "model.ckpt")
    assert train(recipe(f"{HERE}:Watch", f"callbacks=[{PATIENT}]"), scenes, run).id == kept.id
    with pytest.raises(InputError, match=r"captioner\.callbacks: .*EarlyStopping"):
        train(recipe(f"{HERE}:Watch"), scenes, run)


@pytest.mark.parametrize(
    ("callbacks", "message"),
    [
        ("EarlyStop", "Use one of EarlyStopping, "),
        ("nowhere:Watch", "put it on PYTHONPATH"),
        ("pathlib:Path", "not a subclass"),
        ("{EarlyStopping: null, patience: 2}", "with its arguments under it"),
        ("EarlyStopping: {patient: 2}", "no argument 'patient'. It has monitor, "),
        ("EarlyStopping: {patience: three}", "patience cannot be 'three'"),
        ("EarlyStopping: {mode: up}", "`mode` can be min, max"),
        ("EarlyStopping: {monitor: val_loss}", "does not log. Use one of train/loss, .*val/CIDEr-D"),
        (f"{HERE}:Watch: {{stop: 1}}", "unexpected keyword argument 'stop'"),
        (f"{HERE}:Watch, {HERE}:Watch", "twice"),
        (f"{HERE}:Unsavable", r"state_dict\(\) cannot be saved"),
        ("lightning.pytorch.callbacks:TQDMProgressBar", "draws its own bar"),
    ],
)
def test_a_bad_callback_is_refused_before_any_work(scenes, tmp_path, callbacks, message):
    with pytest.raises(InputError, match=message):
        train(recipe(callbacks), scenes, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_beside_a_users_callback_a_bad_monitor_is_refused_after_an_epoch(scenes, tmp_path):
    with pytest.raises(
        InputError, match=r"'call', which the captioner stage does not log\. Use one of calls"
    ):
        train(recipe(f"{HERE}:Watch, EarlyStopping: {{monitor: call}}"), scenes, tmp_path)


def test_micro_batches_take_the_same_clipped_and_scheduled_steps(scenes, tmp_path, monkeypatch):
    """Batches of 10, 10, 10 and 2 images, so that the last has an empty piece."""
    steps = {1: [], 3: []}

    def note(stage, *_):
        if stage.global_step > len(own := steps[stage.settings.micro_batches]):
            gradient = torch.cat([p.grad.flatten() for p in stage.parameters() if p.grad is not None])
            loss = stage.trainer.callback_metrics["train/loss_step"]
            own.append((gradient, loss.float(), stage.optimizer.param_groups[0]["lr"]))

    monkeypatch.setattr(CaptionerStage, "on_train_batch_end", note)
    still = ["model.dropout=0", "model.feature_dropout=0", "captioner.epochs=1", "captioner.lr=1e-6"]
    shaped = ["captioner.clip_norm=0.5", "captioner.schedule=cosine"]
    watching = "EarlyStopping: {monitor: train/loss}"  # a step's loss is there only for callbacks
    for count in steps:
        pieces = recipe(watching, *still, *shaped, f"captioner.micro_batches={count}")
        train(pieces, scenes, tmp_path / str(count))
    assert [gradient.norm().item() for gradient, _, _ in steps[3]] == pytest.approx([0.5] * 4, rel=1e-3)
    assert [rate for _, _, rate in steps[3]] == [rate for _, _, rate in steps[1]]
    torch.testing.assert_close(steps[3], steps[1], rtol=1e-4, atol=1e-6)
