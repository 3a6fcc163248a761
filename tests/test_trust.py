"""A stored file runs no code of its choosing unless the user says so."""

import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import captionplan
from captionplan.runtime import plugins
from captionplan.runtime.errors import InputError
from captionplan.runtime.settings import flatten
from captionplan.training.recipes import changed_recipe, stored_recipe
from tests.samples import picture

MODULE = """
from os import abort
from captionplan.models.hsplan.network import HSPlan

class Mine(HSPlan): ...

class Search:
    def __call__(self, stepper, max_words, count):
        import torch
        return torch.full((stepper.rows, 1, 1), 4)
"""


@pytest.fixture
def naming(finished_run, tmp_path, monkeypatch):
    """Makes a checkpoint with other values. The module `theirs` is installed."""
    (tmp_path / "theirs.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    plugins.PROCESS.reset()

    def make(key, value):
        stored = inner = torch.load(finished_run / "scst" / "model.ckpt")
        *sections, last = key.split(".")
        for section in sections:
            inner = inner[section]
        inner[last] = value
        torch.save(stored, tmp_path / "their.ckpt")
        return tmp_path / "their.ckpt"

    yield make
    sys.modules.pop("theirs", None)
    plugins.PROCESS.reset()


@pytest.mark.parametrize("key", ["model.name", "model.planner", "decoding.search"])
@pytest.mark.parametrize(
    "command",
    [
        "caption --data DATA --image ID --run MODEL",
        "evaluate MODEL --data DATA",
        "export MODEL --out OUT",
        "gallery --data DATA --run MODEL --out OUT.html",
        "judge MODEL MODEL2 --data DATA --out OUT",
        "finetune PHOTOS --from MODEL --out OUT",
        "train hsplan-tiny --data DATA --run OUT --init MODEL --from scst",
    ],
)
def test_no_command_imports_what_a_checkpoint_names(naming, cli, scenes, dataset, tmp_path, key, command):
    model = naming(f"recipe.{key}", "theirs:Mine")
    picture().save(tmp_path / "a.jpg")
    (tmp_path / "a.txt").write_text("a dog")
    places = {"DATA": scenes, "MODEL": model, "OUT": tmp_path / "out", "PHOTOS": tmp_path}
    places |= {"MODEL2": shutil.copy(model, tmp_path / "other.ckpt"), "OUT.html": tmp_path / "out.html"}
    places["ID"] = dataset.images[0].id
    result = cli(*(places.get(word, word) for word in command.split()))
    assert (result.status, "theirs" in sys.modules) == (2, False)
    assert "--trust-code" in result.err or (command.split()[0], key) == (
        "train",
        "model.name",
    )  # another model


def test_the_flag_or_naming_the_module_opens_it_for_that_command_alone(naming, cli, scenes, dataset):
    model = naming("recipe.model.name", "theirs:Mine")
    command = ["caption", "--data", scenes, "--image", dataset.images[0].id, "--run", model]
    assert cli("inspect", model).status == 0
    assert "theirs" not in sys.modules
    assert cli(*command, "--trust-code").status == 0
    assert cli(*command, "--set", "decoding.search=theirs:Search").status == 0
    assert "--trust-code" in cli(*command).err  # though it has been imported


def test_in_python_trust_stays_with_its_model(naming, scenes, dataset):
    path = naming("recipe.decoding.search", "theirs:Search")
    model = captionplan.load(path, trust_code=True)
    with pytest.raises(InputError, match="trust_code=True"):
        captionplan.load(path)
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(model.caption, dataset.images[0].id, data=scenes, cased=False).result()
    assert result.caption == dataset.vocabulary.words[4]
    assert pickle.loads(pickle.dumps(result)) == result


def test_the_flag_holds_in_a_commands_threads(naming, cli, finished_run):
    with ThreadPoolExecutor(1) as thread:
        cli("inspect", finished_run)
        assert "--trust-code" in str(thread.submit(plugins.resolve, "It", "theirs:Mine", {}).exception())
        cli("inspect", finished_run, "--trust-code")
        assert thread.submit(plugins.resolve, "It", "theirs:Mine", {}).result().__name__ == "Mine"


def test_a_stored_backbone_is_not_imported(naming):
    model = captionplan.load(naming("kind.source", {"name": "theirs:Mine"}))
    with pytest.raises(InputError, match="trust_code=True"):
        model.caption(picture())
    assert "theirs" not in sys.modules


@pytest.mark.parametrize(
    "name",
    [
        "os:getcwd",
        "captionplan.runtime.storage:os.getcwd",
        "captionplan.runtime.storage:Path",
        "captionplan.cli.app:main",
        "captionplan_extras:Thing",
        "theirs:abort",
        "theirs:Mine.__init__",
    ],
)
def test_an_allowed_module_is_no_way_to_another(naming, name):
    plugins.vouch(["decoding.search=theirs:Search"])
    with pytest.raises(InputError, match="--trust-code"):
        plugins.resolve("model.planner", name, {})


def test_a_network_of_the_packages_own_needs_no_flag(naming):
    captionplan.load(naming("recipe.model.name", "captionplan.models.hsplan.network:HSPlan"))


@pytest.mark.parametrize("text", ["${oc.env:SECRET}", r"\${oc.env:SECRET}", r"a\\${oc.env:SECRET}"])
def test_stored_text_stays_text(naming, monkeypatch, text):
    monkeypatch.setenv("SECRET", "hunter2")
    plain = torch.load(naming("recipe.logging.row", text))["recipe"]
    for recipe in (stored_recipe(plain), changed_recipe(plain, {}, [])):
        assert flatten(recipe.whole())["logging.row"] == text


def test_stored_callbacks_do_not_run_again(naming):
    plain = torch.load(naming("recipe.captioner.callbacks", [{"ModelCheckpoint": {"dirpath": "/"}}]))[
        "recipe"
    ]
    assert changed_recipe(plain, {}, []).captioner.callbacks == []


def test_a_stored_recipe_calls_no_resolver(naming, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    with pytest.raises(InputError) as refusal:
        captionplan.load(naming("recipe.model.planner", "${oc.decode:${oc.env:SECRET}}"))
    assert "hunter2" not in str(refusal.value)
