"""A locator that is trained on painted squares: red ones are dogs, and blue ones boats."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

import captionplan
from captionplan.data.prepare import ParsingOptions, prepare
from captionplan.models.captions import Pointed, read_plan
from captionplan.runtime.errors import InputError
from captionplan.training.train import train
from captionplan.vision.extract import extract
from captionplan.vision.image import overlaps
from captionplan.vision.siglip2 import WindowSettings
from tests.samples import quick_wordplan

SIDE, COLOURS = 56, {"dog": "red", "boat": "blue"}


def painted(**things):
    photo = Image.new("RGB", (SIDE, SIDE), "green")
    for name, (x, y) in things.items():
        ImageDraw.Draw(photo).rectangle([x, y, x + 19, y + 19], COLOURS[name])
    return photo


@pytest.fixture(scope="module")
def folder(tiny_siglip_folder, tmp_path_factory):
    folder, rng, rows = (
        tmp_path_factory.mktemp("squares"),
        np.random.default_rng(0),
        ["image,class,x1,y1,x2,y2"],
    )
    (folder / "photos").mkdir()
    for n in range(60):
        names = [["dog"], ["boat"], ["dog", "boat"], ["boat", "dog"]][n % 4]
        things = {
            name: (28 * i + 4 * rng.integers(3), 4 * rng.integers(10))
            for i, name in enumerate(names, n % 8 // 4 * (len(names) == 1))
        }
        painted(**things).save(folder / "photos" / f"{n}.png")
        (folder / "photos" / f"{n}.txt").write_text(" with ".join(f"a {name}" for name in names))
        rows += [f"{n}.png,{name},{x},{y},{x + 20},{y + 20}" for name, (x, y) in things.items()]
    (folder / "boxes.csv").write_text("\n".join(rows))
    changes = [
        "stages=[text,planner,captioner,locator]",
        "model.width=32",
        "text.passes=40",
        "planner.passes=10",
    ]
    changes += ["captioner.passes=5", "locator.epochs=1", "locator.passes=16", "locator.batch_size=6"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("captionplan.vision.siglip2.user_cache_path", lambda name: folder / "cache")
        extract(folder / "photos", folder / "features.h5", WindowSettings(str(tiny_siglip_folder)))
        files = [folder / "photos"], folder / "features.h5", {}, folder / "data"
        prepare(*files, min_count=1, parsing=ParsingOptions("none"), boxes=[folder / "boxes.csv"])
        train(quick_wordplan(*changes, "locator.schedule=cosine"), folder / "data", folder / "run")
    return folder


@pytest.fixture
def model(folder, tiny_siglip):
    return captionplan.load(folder / "run")


def test_each_word_gets_the_box_of_its_own_thing(model):
    steps = model.caption(painted(dog=(32, 4), boat=(4, 28)), plan="dog,boat").plan
    fits = overlaps(np.array([step.box for step in steps]), np.array([[32, 4, 52, 24], [4, 28, 24, 48]]))
    assert (fits.diagonal() > 0.5).all()


@pytest.mark.parametrize("plan", ["@0.25:0.7,@0.75:0.25", "@0.07:0.5:0.43:0.86,@0.57:0.07:0.93:0.43"])
def test_pointing_at_things_in_order_captions_them_in_that_order(model, plan):
    for first, second in (("boat", "dog"), ("dog", "boat")):
        result = model.caption(painted(**{first: (4, 28), second: (32, 4)}), plan=plan, cased=False)
        assert [word for word in result.caption.split() if word in COLOURS] == [first, second]


def test_a_word_with_a_box_keeps_both(model):
    (step,) = model.caption(painted(dog=(4, 4)), plan="boat@0.5:0.5:1:1").plan
    assert (step.label, step.box) == ("boat", [28, 28, 56, 56])


def test_a_thing_that_cannot_be_found_is_doubted_and_not_planned(model):
    (picture,), locating = model.read({"": painted(dog=(4, 4))}), model.method.locating
    unfound, _ = locating.doubts(picture, [["a", "dog"], ["a", "dog", "with", "boats"]])
    assert unfound[0] == 0 < unfound[1]
    likely = locating.tempered(picture, unfound.new_ones(len(locating.columns)))
    assert likely[locating.columns["boat"]] < 0.5 < likely[locating.columns["dog"]]


def test_evaluate_and_score_agree_on_grounding_and_an_export_keeps_the_locator(
    cli, folder, tiny_siglip, tmp_path
):
    asked, out = (
        ["--metrics", "grounding", "--boxes", folder / "boxes.csv", "--json"],
        tmp_path / "results.json",
    )
    assert cli("export", folder / "run", "--out", tmp_path / "export").status == 0
    evaluated = json.loads(
        cli("evaluate", tmp_path / "export", "--data", folder / "data", "--out", out, *asked).out
    )
    scored = json.loads(cli("score", "--results", out, "--photos", folder / "photos", *asked).out)
    assert evaluated["scores"] == pytest.approx(scored["scores"])
    assert evaluated["scores"]["Pointing"] > 80


def test_the_stage_needs_boxes(cli, scenes, tmp_path):
    refusal = cli("train", "wordplan-tiny", "stages=[locator]", "--data", scenes, "--run", tmp_path)
    assert (refusal.status, "prepare --boxes" in refusal.err) == (2, True)


def test_hs_plan_takes_the_region_that_a_box_fits(finished_run, scenes, dataset):
    box = ":".join(map(str, dataset.stored(0).boxes[2].round(3)))
    result = captionplan.load(finished_run).caption(dataset.images[0].id, data=scenes, plan=f"@{box}")
    assert [step.region for step in result.plan] == [2]


def test_places_are_read_once_and_faulty_ones_refused():
    assert read_plan("dog, a Cat @ 0:.5:1:1;@0.5:0.5")[1:] == [
        Pointed("cat", [0, 0.5, 1, 1]),
        Pointed("", [0.5, 0.5]),
    ]
    for typed in ("@10:20:30:40", "@0.5", "@0.5:0.5:0.1:0.9", "@0.1:nan"):
        with pytest.raises(InputError, match="in fractions from 0 to 1"):
            read_plan(typed)
