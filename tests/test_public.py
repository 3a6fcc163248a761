"""All that 3ba77fd offered is still offered. More may be, if nothing new is required."""

import subprocess
from pathlib import Path

import h5py
import pytest
import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from tests.released import offered
from tests.released.compare import TINY, changes, read_json

THEN = read_json(TINY / "offered.json")


def newly_required(then, now):
    return [name for name in now if name not in then and "default" not in now[name]]


@pytest.mark.parametrize("name", THEN["python"])
def test_a_python_name_keeps_its_parameters(name):
    then, now = THEN["python"][name], offered.python_name(name)
    assert changes(then, now) == []
    assert newly_required(then, now) == []


@pytest.mark.parametrize("name", THEN["commands"])
def test_a_command_keeps_its_arguments_and_flags(name):
    then, now = THEN["commands"][name], offered.command(name)
    # A default of None leaves the choice to something else, such as a backbone, where it cannot be seen.
    assert [line for line in changes(then, now) if not line.endswith("and is None")] == []
    assert newly_required(then, now) == []


@pytest.mark.parametrize("model", THEN["recipe defaults"])
def test_a_models_recipe_keeps_its_keys_and_defaults(model, tmp_path):
    assert (
        changes(THEN["recipe defaults"][model], offered.recipe_defaults(model, tmp_path), tolerance=0) == []
    )


def test_every_study_key_is_accepted(cli, scenes, tmp_path):
    data = ["--data", scenes, "--other-data", scenes]
    result = cli("study", TINY / "every-study-key.yml", *data, "--run", tmp_path, "--dry-run")
    assert result.status == 0, result.err
    assert "will fail" not in result.out


@pytest.mark.parametrize("package", ["captionplan.recipes", "captionplan.studies"])
def test_what_shipped_still_ships(package):
    assert set(THEN[package]) <= set(offered.shipped(package))


@pytest.mark.parametrize("target", THEN["make targets"])
def test_a_make_target_has_work_to_do(target):
    command = ["make", "--dry-run", "--always-make", target]
    assert "bin/" in subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)


@pytest.mark.parametrize("standardize", [True, False])
def test_only_without_standardizing_does_a_network_get_the_stored_features(
    cli, scenes, tmp_path, standardize
):
    with h5py.File(scenes / "features.h5") as file:
        stored = torch.from_numpy(file["global_feature"][:]).float()
    read = []

    def note(module, inputs):
        if isinstance(module, torch.nn.Linear) and module.in_features == stored.shape[1]:
            read.extend(inputs[0].detach().cpu().reshape(-1, module.in_features))

    settings = ["model.width=8", "model.feature_dropout=0", "captioner.epochs=1", "stages=[captioner]"]
    settings += [f"data.standardize={standardize}", "logging.wandb=disabled"]
    with register_module_forward_pre_hook(note):
        assert cli("train", "nic-tiny", "--data", scenes, "--run", tmp_path, *settings).status == 0
        assert cli("evaluate", tmp_path, "--data", scenes).status == 0

    assert len(read) >= len(stored)  # of all three splits
    assert {bool((stored == row).all(dim=1).any()) for row in read} == {not standardize}
    assert (torch.load(tmp_path / "captioner" / "model.ckpt")["scaling"] is not None) == standardize
