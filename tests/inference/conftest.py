import pytest

from captionplan.data.prepare import ParsingOptions, prepare
from captionplan.training.train import train
from captionplan.vision.backbone import OwnSettings
from captionplan.vision.extract import extract
from tests.samples import picture, quick_transformer
from tests.vision.quadrants import NAME


@pytest.fixture(scope="session")
def photo_run(tmp_path_factory):
    """A model that reads photos with no network, and has learnt one German sentence from sidecar files."""
    folder = tmp_path_factory.mktemp("photo-run")
    (photos := folder / "photos").mkdir()
    for i in range(12):
        picture(i).save(photos / f"{i}.png")
        (photos / f"{i}.txt").write_text("Ein Hund läuft über die Wiese.\n", encoding="utf-8")
    extract(photos, folder / "features.h5", OwnSettings(NAME))
    options = {"min_count": 1, "parsing": ParsingOptions("none"), "tagger": False}
    prepare([photos], folder / "features.h5", {}, folder / "data", **options)
    recipe = quick_transformer("captioner.passes=30", "captioner.lr=0.03", "captioner.warmup_steps=0")
    train(recipe, folder / "data", folder / "run", "captioner")
    return folder / "run"
