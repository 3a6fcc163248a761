"""The learning rate that the optimiser really uses at each step."""

import math

import pytest
from torch.optim.optimizer import register_optimizer_step_pre_hook

LR = 0.01


@pytest.fixture
def rates(cli, scenes, tmp_path):
    """As shares of `lr`, in two epochs of four steps: 32 training images, in batches of 10."""

    def train(**changes):
        settings = {"lr": LR, "epochs": 2, "batch_size": 10, "warmup_steps": 0, "schedule": "constant"}
        overrides = [f"captioner.{key}={value}" for key, value in (settings | changes).items()]
        overrides += ["stages=[captioner]", "model.width=8", "logging.wandb=disabled"]
        used = []

        def note(optimizer, *_):
            (rate,) = {group["lr"] for group in optimizer.param_groups}
            used.append(rate / LR)

        with register_optimizer_step_pre_hook(note):
            assert cli("train", "nic-tiny", "--data", scenes, "--run", tmp_path, *overrides).status == 0
        return used

    return train


def half_a_cosine(steps):
    return [math.cos(math.pi / 2 * step / steps) ** 2 for step in range(steps)]


def test_a_constant_rate_holds_from_the_first_step(rates):
    assert rates() == [1] * 8


def test_warmup_rises_evenly_across_epochs_and_never_wastes_a_step_at_zero(rates):
    assert rates(warmup_steps=4) == pytest.approx([0.2, 0.4, 0.6, 0.8, 1, 1, 1, 1])


@pytest.mark.parametrize(
    ("changes", "steps"), [({}, 8), ({"passes": 2}, 16), ({"fraction": 0.5}, 4), ({"batch_size": 32}, 2)]
)
def test_the_cosine_spans_the_steps_that_are_taken(rates, changes, steps):
    assert rates(schedule="cosine", **changes) == pytest.approx(half_a_cosine(steps))


def test_warmup_scales_the_cosine_and_does_not_delay_it(rates):
    first, *rest = half_a_cosine(8)
    assert rates(schedule="cosine", warmup_steps=1) == pytest.approx([first / 2, *rest])
