import pytest

from captionplan.data.synthetic import synth
from captionplan.training.recipes import load_recipe
from captionplan.training.train import train


@pytest.fixture(scope="package")
def learnt(tmp_path_factory):
    """A folder with 100 scenes in `data`, and in `run` a model that has learnt to obey."""
    folder = tmp_path_factory.mktemp("wordplan")
    synth(folder / "data", 100)
    changes = ["logging.wandb=disabled", "text.epochs=1", "text.passes=12", "planner.epochs=2"]
    recipe = load_recipe("wordplan-tiny", [*changes, "captioner.epochs=1", "captioner.passes=6"])
    train(recipe, folder / "data", folder / "run")
    return folder
