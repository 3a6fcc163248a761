"""The models in the package. The tests on real photos download their backbones."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from PIL import Image, ImageDraw

import captionplan
from captionplan import shipped
from captionplan.models.catalogue import SHIPPED_MODELS
from captionplan.models.checkpoint import Checkpoint
from captionplan.training.recipes import load_recipe, stored_recipe
from captionplan.vision.owlvit import Detector
from tests.test_manual import ROOT, blocks, commands

DOG_ON_GRASS = "1032122270_ea6f0beedb.jpg"  # a validation photo
DOG_ON_A_BED = "000000022192.jpg"
RECIPES = {"wordplan": "wordplan-shipped", "hsplan": "hsplan-flickr8k", "compcap": "compcap-flickr8k"}


@pytest.fixture(scope="module")
def detector(real_data):
    return Detector.for_kind(Checkpoint.load(shipped.FOLDER / "hsplan.ckpt").kind)


@pytest.fixture
def photo(real_data, detector, tmp_path, monkeypatch):
    monkeypatch.setattr(Detector, "for_kind", lambda kind: detector if kind == detector.kind else None)
    monkeypatch.chdir(tmp_path)
    return shutil.copyfile(real_data / "flickr8k" / "photos" / DOG_ON_GRASS, "photo.jpg")


def test_they_are_small_and_from_the_recipes_that_ship():
    assert shipped.names() == sorted(RECIPES)
    assert sum(path.stat().st_size for path in shipped.FOLDER.glob("*.*")) < 50e6
    for name, recipe in RECIPES.items():
        stored = Checkpoint.load(shipped.path(name))
        assert (stored.reads.source["name"], stored.stage) == SHIPPED_MODELS[name]
        trained, offered = stored_recipe(stored.recipe), load_recipe(recipe)
        assert replace(trained, logging=offered.logging, backbone=offered.backbone) == offered


@pytest.mark.parametrize("name", ["wordplan", "hsplan"])
def test_without_the_backbone_or_a_network_the_message_says_so(cli, tmp_path, monkeypatch, name):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    result = cli("caption", tmp_path / "a.png", "--run", name)
    assert (result.status, "could not be downloaded" in result.err) == (2, True)


@pytest.mark.real_data
def test_the_readmes_commands_for_a_photo(cli, photo, real_data):
    shutil.copyfile(real_data / "coco" / "photos" / DOG_ON_A_BED, photo)
    asked = [command for command in commands("".join(blocks(ROOT / "README.md", "sh"))) if photo in command]
    plain, steered, banned, several, composed = (json.loads(cli(*command, "--json").out) for command in asked)
    assert "dog" in plain[0]["caption"]
    assert steered[0]["caption"].index("bed") < steered[0]["caption"].index("dog")
    assert "bed" not in banned[0]["caption"]
    assert (len({result["caption"] for result in several}), several[0]) == (3, plain[0])
    assert [phrase["used"] for phrase in composed[0]["phrases"]] == [True, True]


@pytest.mark.real_data
def test_a_thing_is_not_named_in_both_the_singular_and_the_plural(real_data):
    animals = [real_data / "coco" / "photos" / f"{id:012}.jpg" for id in (20247, 22892)]
    for result in captionplan.load().caption(animals, cased=False):
        words = set(result.caption.split())
        assert len(words & {"bear", "bears", "cat", "cats"}) == 1


@pytest.mark.real_data
def test_no_subject_is_invented_for_a_plan_that_starts_with_the_setting(real_data):
    model, dog_on_a_bed = captionplan.load(), real_data / "coco" / "photos" / DOG_ON_A_BED
    words = model.caption(dog_on_a_bed, plan="bed,dog", cased=False).caption.split()
    assert [word for word in words if word in {"bed", "dog", "cat", "man", "woman"}] == ["bed", "dog"]


@pytest.mark.real_data
def test_a_chart_is_called_one(cli, photo):
    chart = Image.new("RGB", (640, 440), "white")
    pen = ImageDraw.Draw(chart)
    pen.line([70, 40, 70, 380, 600, 380], "black", 2)
    pen.text([230, 10], "Sales by year", "black", font_size=22)
    for left, height in zip(range(100, 600, 100), (120, 200, 170, 290, 240), strict=True):
        pen.rectangle([left, 380 - height, left + 60, 380], "#3b6fb6")
    chart.save("chart.png")
    assert re.findall(r"caption: (.*)", cli("caption", "chart.png").out) == ["A chart."]


@pytest.mark.real_data
def test_the_manuals_python(photo):
    names = {}
    exec(blocks(ROOT / "docs" / "python.md", "python")[0], names)
    model, result = names["model"], names["result"]
    assert [step.label for step in result.plan] == ["grass", "dog"]
    assert result.image == photo
    assert "data:image/jpeg" in result._repr_html_()
    assert model.caption(Image.open(photo), plan="grass,dog").caption == result.caption
    assert "schnauzer" in model.caption(photo, plan=["schnauzer"]).caption


@pytest.mark.real_data
def test_a_loaded_model_stays_that_model_and_names_one_that_can_do_more(photo):
    model, hsplan = captionplan.load(), captionplan.load("hsplan")
    assert hsplan.caption(photo, plan=[1, None, 0]) == hsplan.caption(photo, plan=[1, 0])
    with pytest.raises(captionplan.InputError, match=r'wordplan .* take `phrases`\. `load\("compcap"\)`'):
        model.caption(photo, phrases=["a dog"])
    with pytest.raises(captionplan.InputError, match=r"No 'piano' was found in photo\.jpg\. It has .*dog #"):
        hsplan.caption(photo, plan="dog,piano")


@pytest.mark.real_data
def test_a_caption_needs_neither_lightning_nor_transformers(photo):
    code = f"import sys, captionplan; captionplan.load().caption({photo!r}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"lightning", "transformers", "torch._dynamo"} & set(loaded)


@pytest.mark.parametrize(("name", "stage"), [("HS-PLAN", "scst"), ("compcap", "completeness")])
def test_inspect_knows_the_shipped_names(cli, name, stage):
    assert f"stage: {stage}\n" in cli("inspect", name).out
