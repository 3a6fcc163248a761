import pytest

from captionplan.api import dotted
from captionplan.runtime.errors import InputError
from captionplan.training.recipes import SHIPPED, load_recipe, stored_recipe


@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED.glob("*.yaml")))
def test_a_shipped_recipe_survives_a_checkpoint(name):
    recipe = load_recipe(name)
    assert stored_recipe(recipe.whole()) == recipe


def test_a_file_extends_another_and_overrides_come_last(tmp_path):
    text = "\ufeffextends: hsplan-tiny\r\nseed: 4\r\njoint:\r\nscst:\r\n  lr: 1e-3\r\n  samples: 2\r\n"
    (tmp_path / "hsplan-tiny.yaml").write_bytes(text.encode())
    recipe = load_recipe(str(tmp_path / "hsplan-tiny.yaml"), ["scst.samples=7", "scst.freeze=[]"])
    assert (recipe.seed, recipe.scst.lr, recipe.scst.samples, recipe.scst.freeze) == (4, 1e-3, 7, [])
    assert (recipe.model, recipe.joint) == (
        load_recipe("hsplan-tiny").model,
        load_recipe("hsplan-tiny").joint,
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("scst.lrr=1", r"Did you mean scst\.lr\?"),
        ("model.widht=8", r"Did you mean model\.width\?"),
        ("beam=2", r"Did you mean decoding\.beam\?"),
        ("scst=3", "It is a section"),
        ("joint.epochs=two", r"joint\.epochs cannot be 'two'"),
        ("joint.epochs=0", r"joint\.epochs must be at least 1"),
        ("joint.lr=nan", r"joint\.lr must be"),
        ("joint.lr=???", r"joint\.lr"),
        ("model.dropout=1.5", "from 0 to 0.95"),
        ("model.plan=ful", "prefix"),
        ("model.heads=5", "multiple of model.heads"),
        ("model.name=nope", "hsplan"),
        ("model.name=json:loads", "nn.Module"),
        ("scst.samples=1", "2 or more"),
        ("scst.freeze=pointer", r"scst\.freeze cannot be"),
        ("stages=[scst,joint]", "in that order"),
        ("stages=[phrases]", "some of pointer"),
        ("composer.phrases=3", "another kind of model"),
        ("seed", "key=value"),
        ("stages=[a", "Cannot read"),
    ],
)
def test_a_bad_setting_is_named(override, message):
    with pytest.raises(InputError, match=message):
        load_recipe("hsplan-tiny", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "duplicate"),
        ("model:\n\twidth: 8", "line 2"),
        ("- seed", "not a list"),
        ("sead: 1", r"mine\.yaml: there is no recipe key sead\. Did you mean seed\?"),
        ("extends: other", "circle"),
        ("extends: nothing", "no recipe nothing"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    (tmp_path / "other.yaml").write_text("extends: mine")
    with pytest.raises(InputError, match=message):
        load_recipe(str(tmp_path / "mine.yaml"))


@pytest.mark.parametrize("change", ["captioner.lr=off", "captioner.epochs=yes", "seed=true"])
def test_yes_and_no_are_not_numbers(change):
    with pytest.raises(InputError, match="should be a number"):
        load_recipe("nic-tiny", [change])


def test_python_names_a_reward_as_the_command_line_does():
    assert load_recipe("nic-tiny", dotted({"scst.reward": "bleu"})).scst.reward == "bleu-4"
